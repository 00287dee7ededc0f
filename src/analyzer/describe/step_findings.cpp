// What the rules about a step fault share.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/describe/ddp_findings.h"
#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"

namespace whyhang {
namespace {

Ranks ranks_on(const std::vector<Stepping>& side) {
  Ranks ranks;
  for (const Stepping& rank : side) ranks.insert(rank.participant->rank());
  return ranks;
}

bool reduces_by_hand(const Replica& replica) {
  constexpr std::uint64_t kLargestMetric = 8;
  std::uint64_t elements = 0;
  for (const Call& call : replica.process->calls) {
    const std::uint64_t count = call.signature.count;
    if (call.purpose == trace::Purpose::unknown && count != trace::kNoCount &&
        count > std::min(kLargestMetric, replica.elements / 4))
      elements += count;
  }
  return 2 * elements >= replica.elements;
}

}  // namespace

Finding make_step_finding(Code code, const Root& root, const StepFault& fault, std::string_view label) {
  Finding finding = make_finding(code, root, fault.blame);
  const Stepping& stepping = fault.stepping.front();
  const Stepping& elsewhere = fault.elsewhere.front();
  const std::string went = elsewhere.participant->call != nullptr ? "went on to " + name_call(*elsewhere.participant)
                           : elsewhere.participant->process->has_ended() ? "ended"
                                                                         : "closed the group";
  const Call* call = elsewhere.participant->call;
  const std::string when = call != nullptr && call->is_of_fsdp() ? fmt::format("at step {}", call->step)
                                                                 : "after " + count_of(elsewhere.steps, "step");
  finding.details.insert(finding.details.begin(),
                         fmt::format("{} {} {}, while {} entered {} at step {}", when,
                                     name_ranks(ranks_on(fault.elsewhere)), went, name_ranks(ranks_on(fault.stepping)),
                                     name_call(*stepping.participant), std::max(stepping.steps, 1U) - 1));
  if (fault.kind == StepFaultKind::uneven) {
    finding.step = elsewhere.steps;
    return finding;
  }
  for (const auto* side : {&fault.elsewhere, &fault.stepping}) {
    for (const Stepping& rank : *side) {
      if (!finding.culprit_ranks.contains(rank.participant->rank()) || rank.unreduced.count == 0 ||
          rank.participant->process->is_attached())
        continue;
      add_location(finding, Role::origin, rank.unreduced.first_site, *rank.participant->process,
                   rank.participant->rank(), std::string(label));
      // Where the others have such steps too, the first need not be the one that they lack.
      if (stepping.unreduced.count == 0) finding.step = std::min(finding.step.value_or(~0U), rank.unreduced.first_step);
    }
  }
  return finding;
}

Model find_unreduced_replicas(const Model& model, const std::function<bool(const Replica&)>& is_suspect) {
  Model found;
  std::ranges::copy_if(model, std::back_inserter(found), [&](const Replica* replica) {
    return replica->replicas > 1 && is_suspect(*replica) && !reduces_by_hand(*replica);
  });
  return found;
}

}  // namespace whyhang
