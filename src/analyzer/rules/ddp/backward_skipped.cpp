#include <fmt/format.h>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/describe/step_findings.h"
#include "analyzer/rules/rule.h"

namespace whyhang {

Finding backward_skipped(const Root& root, const StepFault& fault) {
  Finding finding = make_step_finding(Code::backward_skipped, root, fault, "a forward with no backward");
  const Stepping& culprit = fault.elsewhere.front();
  const std::uint32_t usual = fault.stepping.front().unreduced.count;
  const std::string who = name_ranks(finding.culprit_ranks);
  if (!finding.step) {
    finding.summary = fmt::format("{} ran {} with no backward, where the others ran {}", who,
                                  count_of(culprit.unreduced.count, "forward"), usual);
  } else if (culprit.unreduced.count == 1 && fault.elsewhere.size() == 1) {
    finding.summary =
        fmt::format("{} skipped the backward of step {}, and with it a gradient reduction", who, *finding.step);
  } else {
    finding.summary = fmt::format("{} skipped backward calls, and with them gradient reductions, from step {} on", who,
                                  *finding.step);
  }
  if (culprit.replica->round.state == trace::RoundState::backward_raised)
    finding.details.emplace_back("its latest backward raised, and the program went on");
  finding.help = "skip a step on all ranks or on none: all_reduce the decision first, or call backward on a zero loss";
  if (culprit.unreduced.count > 1) finding.help += "; run a forward that needs no backward under torch.no_grad()";
  return finding;
}

}  // namespace whyhang
