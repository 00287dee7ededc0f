#include <fmt/format.h>

#include <algorithm>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/describe/stacks.h"
#include "analyzer/rules/rule.h"

namespace whyhang {

// A rank that is absent and made a call a moment ago is only on its way, perhaps because it waited for the stuck one
// too.
std::optional<Finding> rank_stuck(const Root& root) {
  if (root.kind != RootKind::absence) return std::nullopt;
  const Seconds waited = longest_wait(root.callers);
  Blame blame;
  std::ranges::copy_if(root.absent, std::back_inserter(blame.culprits), [&](const Participant& participant) {
    const Stack* stack = stack_of(participant);
    const bool is_on_its_way_out =
        stack != nullptr && stack->site == nullptr && participant.process->life == Life::exited;
    return stack != nullptr && stack->quiet_for >= waited / 2 && !is_on_its_way_out;
  });
  if (blame.culprits.empty()) return std::nullopt;
  Finding finding = make_finding(Code::rank_stuck, root, blame);
  const Stack& stack = *stack_of(blame.culprits.front());
  const bool are_alike = std::ranges::all_of(
      blame.culprits, [&](const Participant& participant) { return stack_of(participant)->site == stack.site; });
  const Ranks& ranks = finding.culprit_ranks;
  finding.summary =
      fmt::format("{} {} made no call for {:.0f} s", name_ranks(ranks),
                  blame.culprits.front().process->has_ended() ? "had" : agree(ranks, "has", "have"), stack.quiet_for);
  if (are_alike)
    finding.summary +=
        fmt::format(": {}{}", describe_activity(stack), stack.site == nullptr ? "" : " at " + name_site(*stack.site));
  finding.details.push_back(describe_waiters(root.callers));
  add_stacks(finding, blame.culprits, *root.job);
  finding.help = advise_on(stack) + "; if it is only slow, raise --timeout";
  return finding;
}

}  // namespace whyhang
