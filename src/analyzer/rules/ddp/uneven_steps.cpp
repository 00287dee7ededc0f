#include <fmt/format.h>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/describe/step_findings.h"
#include "analyzer/rules/rule.h"

namespace whyhang {

Finding uneven_steps(const Root& root, const StepFault& fault) {
  Finding finding = make_step_finding(Code::uneven_steps, root, fault, "");
  const Stepping& done = fault.elsewhere.front();
  const std::string culprits = name_ranks(finding.culprit_ranks);
  if (fault.blame.is_tie) {
    finding.summary = fmt::format("{} take different numbers of training steps", culprits);
  } else if (finding.culprit_ranks.contains(done.participant->rank())) {
    finding.summary =
        fmt::format("{} left the training loop before {} did", culprits, name_ranks(ranks_of(fault.blame.others)));
  } else {
    finding.summary = fmt::format("{} took another training step after {} had left the loop", culprits,
                                  name_ranks(ranks_of(fault.blame.others)));
  }
  finding.help =
      "give every rank equally many batches and all_reduce any decision to stop, or loop inside `with Join([model]):`";
  return finding;
}

void mention_uneven_steps(Finding& finding, const StepFault& fault) {
  Ranks behind;
  for (const Stepping& rank : fault.elsewhere) behind.insert(rank.participant->rank());
  finding.details.push_back(fmt::format("either only {} {} that call, or {} left the training loop early, after {}",
                                        name_ranks(behind), agree(behind, "makes", "make"), agree(behind, "it", "they"),
                                        count_of(fault.elsewhere.front().steps, "step")));
  finding.help = "make that call on every rank or on none, and give every rank equally many batches";
}

}  // namespace whyhang
