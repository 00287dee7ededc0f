#include <fmt/format.h>

#include "analyzer/describe/ddp_findings.h"
#include "analyzer/describe/findings.h"
#include "analyzer/describe/framework_terms.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {

Outcome uneven_steps(const Root& root, const std::optional<StepFault>& found) {
  if (const auto declined = decline_unless(StepFaultKind::uneven, root, found)) return *declined;
  const StepFault& fault = *found;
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
  if (done.replica->wrapper != trace::Wrapper::ddp || !terms_of(*done.replica).has_join)
    finding.help =
        "give every rank equally many batches, by dropping or padding the last, and all_reduce any decision to stop";
  if (add_branches(finding, fault.blame) == kAdviceOnJoin) finding.help = kAdviceOnJoin;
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

Explanation explanation_of_uneven_steps() {
  return {Code::uneven_steps,
          "DDP",
          "Ranks ran different numbers of steps",
          "One rank left the training loop while the others began another step, whose gradients it will never "
          "reduce. Shards of unequal length, a filter in the data pipeline and early stopping on a local metric "
          "all cause this.",
          "python",
          "for x in batches[rank::world_size]:  # 7 batches on 2 ranks\n"
          "    model(x).sum().backward()\n"
          "dist.barrier()",
          {"Give every rank the same number of batches, as DistributedSampler does.",
           "all_reduce a decision to stop early.", "Put the loop inside `with Join([model]):`."}};
}

}  // namespace whyhang
