#include "analyzer/ddp/uneven_gradients.h"

#include <fmt/format.h>

#include "analyzer/describe/ddp_findings.h"
#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {

Outcome uneven_gradients(const Root& root, const std::optional<StepFault>& fault) {
  const std::optional<UnevenGradients> found = fault ? std::nullopt : find_uneven_gradients(root);
  if (!found) return Declined{"no parameter under FSDP2 or its like is known to lack a gradient on only some ranks"};
  const Replica& replica = *found->replica;
  const bool is_left_out = found->were_computed_with;
  Finding finding = make_finding(is_left_out ? Code::output_not_in_loss : Code::unused_parameter, root, found->blame);
  if (!replica.process->is_attached()) finding.step = found->step;
  const std::string when = finding.step ? fmt::format(" at step {}", *finding.step) : "";
  finding.parameters = names_of(replica, found->parameters);
  const std::string who = name_ranks(finding.culprit_ranks);
  const std::string modules = list_some(modules_of(replica, found->parameters));
  finding.summary = is_left_out ? fmt::format("{} left the result of {} out of the loss{}", who, modules, when)
                                : fmt::format("{} got no gradient on {}{}", modules, who, when);
  finding.details = {found->blame.others.empty()
                         ? "each of these ranks lacks a gradient that another has"
                         : fmt::format("{} {} those gradients", name_ranks(ranks_of(found->blame.others)),
                                       agree(ranks_of(found->blame.others), "has", "have")),
                     fmt::format("{} reduces only the gradients that a rank has, so the ranks' calls no longer fit",
                                 name_of(replica.wrapper))};
  if (root.kind == RootKind::death)
    finding.details = {
        "with overlap_grad_reduce, Megatron-Core waits for every gradient of a bucket, and so it raised"};
  if (finding.verdict == Verdict::hazard)
    finding.details.emplace_back("the calls completed, so the gradients are wrong");
  if (const Site* use = replica.parameters[*found->parameters.begin()].use_site)
    add_location(finding, Role::origin, use, *replica.process, replica.process->rank,
                 is_left_out ? "computed here" : "other steps use it here");
  finding.help = is_left_out
                     ? "use that result in the loss on every rank (a zero weight will do), or on none"
                     : "run it on every rank, with an empty or a dummy input, and add its result with a zero weight";
  return finding;
}

}  // namespace whyhang
