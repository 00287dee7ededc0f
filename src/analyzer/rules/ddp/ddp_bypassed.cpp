#include <fmt/format.h>

#include "analyzer/describe/ddp_findings.h"
#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

constexpr std::string_view kCallTheWrapper =
    "call the DDP wrapper before each backward, not model.module or its methods; move such a method's work into "
    "forward";
constexpr std::string_view kBypassingBackward = "a backward that bypassed DDP";

// Loading a checkpoint changes the parameters too, but not in most steps.
bool is_applied_as_a_rule(const Replica& replica) {
  const std::uint32_t applied = replica.applied_unreduced.count;
  return 2 * applied > replica.finished_rounds && (applied > 1 || replica.finished_rounds == 0);
}

}  // namespace

Outcome ddp_bypassed(const Root& root, const std::optional<StepFault>& found) {
  if (const auto declined = decline_unless(StepFaultKind::bypassed, root, found)) return *declined;
  const StepFault& fault = *found;
  Finding finding = make_step_finding(Code::ddp_bypassed, root, fault, kBypassingBackward);
  finding.summary = fmt::format("{} bypassed the DDP wrapper in {}, so those gradients were not reduced",
                                name_ranks(finding.culprit_ranks),
                                count_of(fault.elsewhere.front().unreduced.count, "backward call"));
  finding.help = kCallTheWrapper;
  return finding;
}

// A generator's step leaves such gradients in the discriminator, which clears them. So they must be seen to be applied,
// or be the only ones that the model ever gets: a fused optimizer leaves no mark.
void gradients_bypass_ddp(const Model& model, Findings& findings) {
  const Model culprits = find_unreduced_replicas(model, [](const Replica& replica) {
    return replica.bypassed.count > 0 &&
           (is_applied_as_a_rule(replica) ||
            (replica.steps == 0 && replica.bypassed.count > 1 && replica.process->has_ended()));
  });
  if (culprits.empty()) return;
  const Replica& first = *culprits.front();
  // A job that is still running may yet average its parameters.
  const bool is_sure = first.applied_unreduced.count > 0 && first.finished_rounds == 0 && first.process->has_ended();
  Finding finding{.code = Code::ddp_bypassed,
                  .severity = is_sure ? Severity::error : Severity::warning,
                  .culprit_ranks = ranks_of(culprits)};
  finding.summary = fmt::format("{} bypassed the DDP wrapper of {} in {}", name_replicas(culprits, model), first.name,
                                count_of(first.bypassed.count, "backward call"));
  finding.details.push_back(fmt::format(
      "{}, so those gradients were not reduced{}",
      first.steps == 0 ? "the wrapper's forward never ran"
                       : "DDP reduces only the first backward after a forward of the wrapper",
      first.applied_unreduced.count > 0 ? "; the parameters were updated from them, and the replicas drift apart"
                                        : ""));
  finding.help = kCallTheWrapper;
  for (const Replica* replica : culprits) {
    add_location(finding, Role::culprit, replica->bypassed.first_site, *replica->process, replica->process->rank,
                 std::string(kBypassingBackward));
    add_origin(finding, *replica, replica->site, "wraps the model");
  }
  findings.push_back(std::move(finding));
}

Explanation explanation_of_ddp_bypassed() {
  return {Code::ddp_bypassed,
          "DDP",
          "Gradients were computed without going through the DDP wrapper",
          "DDP prepares its reduction in the wrapper's forward. A call of the inner module skips that, so nothing "
          "is reduced. If all ranks do it, each trains a model of its own with no error. If only some do, the "
          "others hang.",
          "python",
          "model = DDP(net)\n"
          "loss = model.module.training_step(batch)\n"
          "loss.backward()",
          {"Call the wrapper, model(batch), and let the module's forward call the other method.",
           "Use the inner module only under torch.no_grad()."}};
}

}  // namespace whyhang
