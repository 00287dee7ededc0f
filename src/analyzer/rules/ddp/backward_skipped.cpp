#include <fmt/format.h>

#include "analyzer/describe/ddp_findings.h"
#include "analyzer/describe/findings.h"
#include "analyzer/describe/framework_terms.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {

Outcome backward_skipped(const Root& root, const std::optional<StepFault>& found) {
  if (const auto declined = decline_unless(StepFaultKind::backward_skipped, root, found)) return *declined;
  const StepFault& fault = *found;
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
  // The ranks of DDP go on pairing their buckets, and reach different calls only much later.
  if (culprit.replica->wrapper != trace::Wrapper::ddp && finding.step >= culprit.steps - std::min(culprit.steps, 2U)) {
    Finding with_branches = finding;
    add_branches(with_branches, fault.blame);
    finding.locations = std::move(with_branches.locations);
  }
  if (culprit.replica->round.state == trace::RoundState::backward_raised)
    finding.details.emplace_back("its latest backward raised, and the program went on");
  finding.help = "skip a step on all ranks or on none: all_reduce the decision first, or call backward on a zero loss";
  if (culprit.unreduced.count > 1)
    finding.help += fmt::format("; run a forward that needs no backward under {}", terms_of(*culprit.replica).no_grad);
  return finding;
}

Explanation explanation_of_backward_skipped() {
  return {Code::backward_skipped,
          "DDP",
          "A rank ran a forward and skipped its backward",
          "The other ranks reduce that step's gradients without it. From then on its calls pair with those of "
          "another step, so the hang may come much later. The finding names the step and the forward at which the "
          "ranks parted.",
          "python",
          "loss = criterion(model(x), y)\n"
          "if not torch.isfinite(loss):  # True on one rank\n"
          "    continue\n"
          "loss.backward()",
          {"Skip on all ranks or on none: all_reduce the decision first.",
           "Call backward on a zero loss instead of skipping.",
           "Run a forward that needs no backward under torch.no_grad()."}};
}

}  // namespace whyhang
