#include <fmt/format.h>

#include "analyzer/describe/ddp_findings.h"
#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {

Outcome no_sync_mismatch(const Root& root, const std::optional<StepFault>& found) {
  if (const auto declined = decline_unless(StepFaultKind::no_sync, root, found)) return *declined;
  const StepFault& fault = *found;
  Finding finding = make_step_finding(Code::no_sync_mismatch, root, fault, "a forward under no_sync");
  const bool reduces_too_often = finding.culprit_ranks.contains(fault.stepping.front().participant->rank());
  const Stepping& odd = (reduces_too_often ? fault.stepping : fault.elsewhere).front();
  const Stepping& usual = (reduces_too_often ? fault.elsewhere : fault.stepping).front();
  finding.summary = fmt::format("{} ran {} under no_sync, where {} ran {}", name_ranks(finding.culprit_ranks),
                                count_of(odd.unreduced.count, "step"), name_ranks(ranks_of(fault.blame.others)),
                                usual.unreduced.count);
  if (finding.is_tie) {
    finding.summary =
        fmt::format("{} disagree on no_sync: {} ran {} under it, and {} ran {}", name_ranks(finding.culprit_ranks),
                    name_ranks({odd.participant->rank()}), count_of(odd.unreduced.count, "step"),
                    name_ranks({usual.participant->rank()}), usual.unreduced.count);
  }
  if (odd.replica->process->is_attached())  // DDP does not count such steps
    finding.summary = fmt::format("{} ran the latest step under no_sync, where {} reduced its gradients",
                                  name_ranks({fault.elsewhere.front().participant->rank()}),
                                  name_ranks({fault.stepping.front().participant->rank()}));
  finding.help =
      "enter no_sync in the same steps on every rank: decide by the step's number, or all_reduce the decision first";
  if (odd.replica->wrapper == trace::Wrapper::fsdp2)
    finding.help =
        "call set_requires_gradient_sync alike on every rank: decide by the step's number, or all_reduce the decision";
  return finding;
}

void gradients_stay_under_no_sync(const Model& model, Findings& findings) {
  const Model culprits = find_unreduced_replicas(model, [](const Replica& replica) {
    // Sharpness-aware minimisation moves the parameters and back once for each reduction.
    const std::uint32_t innocent = replica.finished_rounds == 0 ? 0 : replica.finished_rounds + 1;
    return replica.applied_unreduced.count > innocent && replica.bypassed.count == 0;
  });
  if (culprits.empty()) return;
  const Occurrences& applied = culprits.front()->applied_unreduced;
  Finding finding{.code = Code::no_sync_mismatch,
                  .severity = Severity::warning,
                  .culprit_ranks = ranks_of(culprits),
                  .step = applied.first_step};
  finding.summary = fmt::format("{} updated the parameters from gradients made under no_sync, first at step {}",
                                name_replicas(culprits, model), applied.first_step);
  finding.details.emplace_back("those gradients were never reduced, so the replicas drift apart");
  finding.help = "before each optimizer.step(), run both the last forward and its backward outside no_sync";
  for (const Replica* replica : culprits)
    add_location(finding, Role::culprit, replica->applied_unreduced.first_site, *replica->process,
                 replica->process->rank, "the last backward before it");
  findings.push_back(std::move(finding));
}

Explanation explanation_of_no_sync_mismatch() {
  return {Code::no_sync_mismatch,
          "DDP",
          "Ranks disagree on which steps run under no_sync",
          "A rank under no_sync does not reduce, so the ranks outside it wait, or pair with a later step. It is "
          "also reported, as a warning, when the optimizer steps on gradients that were never reduced, which lets "
          "the replicas "
          "drift apart.",
          "python",
          "is_last = tokens_seen >= budget  # differs between ranks\n"
          "with nullcontext() if is_last else model.no_sync():\n"
          "    model(x).sum().backward()",
          {"Decide by the step's number, or all_reduce the decision first.",
           "Run the last forward and backward before optimizer.step() outside no_sync. The forward decides, so it "
           "must be outside too."}};
}

}  // namespace whyhang
