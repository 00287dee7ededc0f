#include <fmt/format.h>

#include "analyzer/describe/ddp_findings.h"
#include "analyzer/describe/framework_terms.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

using trace::Mark;

struct Cause {
  std::string why;
  std::string help;
};

// The two marks say where each came from, and the uses that autograd recorded say why.
Cause find_cause(const Replica& replica, const Parameter& parameter) {
  const Mark second = replica.round.second_mark;
  const bool checkpointed = parameter.mark == Mark::nested_gradient || second == Mark::nested_gradient;
  const bool used_outside = parameter.outside_use_site != nullptr;
  const std::string non_reentrant = "pass use_reentrant=False to checkpoint()";
  if (replica.static_graph) {
    return {parameter.mark == Mark::presumed_unused
                ? "the first step did not use it, and static_graph=True takes it for unused from then on"
                : "it got more gradients than in the first step, whose count static_graph=True relies on",
            advise_on_static_graph(replica)};
  }
  if (replica.source.framework == trace::Framework::paddle && parameter.mark == Mark::presumed_unused &&
      !replica.find_unused_parameters && replica.round.step > 0) {
    return {"the first step did not use it, and DataParallel takes it for unused from then on",
            fmt::format("pass {}", terms_of(replica).find_unused)};
  }
  if (checkpointed && parameter.mark == Mark::presumed_unused) {
    return {
        "a re-entrant checkpoint hides it from find_unused_parameters=True, which marked it unused before its gradient "
        "came",
        non_reentrant + ", or " + advise_against_finding_unused(replica)};
  }
  if (checkpointed) {
    const std::string_view other = parameter.mark == second ? "under a second one"
                                   : used_outside           ? "outside forward"
                                                            : "outside it";
    return {
        fmt::format(
            "it is used under a re-entrant checkpoint and again {}; each such checkpoint runs a backward of its own",
            other),
        non_reentrant + ", or static_graph=True to DDP if every step uses the same parameters"};
  }
  if (second == Mark::later_gradient && parameter.mark != Mark::presumed_unused) {
    return {
        "backward was called twice for one forward: the first left other parameters without a gradient, and the second "
        "reached this one again",
        "add the losses and call backward once"};
  }
  if (parameter.mark != Mark::presumed_unused) {
    return {"its gradient was accumulated twice for one forward", "call backward once for each forward"};
  }
  if (parameter.returned) {
    return {
        "forward returns the parameter itself, which find_unused_parameters=True overlooks, so it marked it unused "
        "before its gradient came",
        "return a .clone() of the parameter"};
  }
  if (used_outside) {
    return {
        "it is used outside forward, so find_unused_parameters=True did not find it behind any output and marked it "
        "unused before its gradient came",
        "move that use into forward and return its result"};
  }
  return {
      "no output of this forward leads to it, so find_unused_parameters=True marked it unused; then the loss reached "
      "it through a tensor "
      "from outside forward's result, such as an attribute or an earlier forward",
      "return every tensor that the loss uses from the same forward"};
}

}  // namespace

void parameter_ready_twice(const DdpFault& fault, Findings& findings) {
  const Model culprits = select(
      fault, [](const Replica& replica) { return replica.round.marked_twice && outputs_lost_to_ddp(replica).empty(); });
  if (culprits.empty()) return;
  Finding finding = make_ddp_finding(Code::parameter_ready_twice, fault, culprits);
  for (const Replica* replica : culprits) {
    const Parameter& parameter = replica->parameters[*replica->round.marked_twice];
    add_once(finding.parameters, parameter.name);
    const Cause cause = find_cause(*replica, parameter);
    add_once(finding.details, cause.why);
    if (finding.help.empty()) finding.help = cause.help;
    // A checkpointed module of PyTorch's own has no frame of the user's but the backward.
    if (parameter.nested_use_site != replica->round.backward_site) {
      add_origin(finding, *replica, parameter.nested_use_site, "uses it under a checkpoint");
    }
    add_origin(finding, *replica, parameter.outside_use_site, "uses it outside forward");
    add_origin(finding, *replica, parameter.use_site, "uses it in forward");
    add_forward(finding, *replica, replica->round.forward_site, "that step's forward");
  }
  finding.summary = fmt::format("{} marked {} ready twice on {} at step {}", terms_of(*culprits.front()).wrapper,
                                list_some(finding.parameters), name_replicas(culprits, fault.model), fault.step);
  conclude(finding, fault, culprits);
  findings.push_back(std::move(finding));
}

Explanation explanation_of_parameter_ready_twice() {
  return {Code::parameter_ready_twice,
          "DDP",
          "A parameter got two gradients in one step",
          "DDP expects one gradient for each parameter between two forwards, and raises at a second. The finding "
          "says where that came from: a re-entrant checkpoint, a use of the parameter outside forward, a second "
          "backward, or a static graph that changed.",
          "python",
          "def forward(self, x):\n"
          "    x = checkpoint(self.block, x, use_reentrant=True)\n"
          "    return checkpoint(self.block, x, use_reentrant=True)",
          {"Pass use_reentrant=False to checkpoint().", "Use the parameter only inside the wrapped forward.",
           "Add the losses up and call backward once for each forward.",
           "Drop static_graph=True if the graph differs between steps."}};
}

}  // namespace whyhang
