#include <fmt/format.h>

#include <algorithm>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {

// A rank that is absent and made a call a moment ago is only on its way, perhaps because it waited for the stuck one
// too.
Outcome rank_stuck(const Root& root) {
  if (root.kind != RootKind::absence) return Declined{"no call waits for an absent rank"};
  const Seconds waited = longest_wait(root.callers);
  Blame blame;
  std::ranges::copy_if(root.absent, std::back_inserter(blame.culprits), [&](const Participant& participant) {
    const Stack* stack = stack_of(participant);
    const bool is_on_its_way_out =
        stack != nullptr && stack->site == nullptr && participant.process->life == Life::exited;
    return stack != nullptr && stack->quiet_for >= waited / 2 && !is_on_its_way_out;
  });
  if (blame.culprits.empty()) return Declined{"no absent rank has been seen to stand still for long"};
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

Explanation explanation_of_rank_stuck() {
  return {Code::rank_stuck,
          "Ranks",
          "A rank is alive and has stopped communicating",
          "Its peers have waited longer than --timeout while it is blocked or spinning outside any collective, "
          "such as in a DataLoader, on a lock or in input or output. This is a stall, not a proof: the rank may "
          "only be slow. The finding shows its line and stack. A rank is also stuck if it destroys or aborts an NCCL "
          "communicator while a CUDA graph that captured it still exists.",
          "python",
          "if rank == 0:\n"
          "    batch = queue.get()  # the thread that fills it has died\n"
          "dist.barrier()",
          {"Check what that line waits for, and give the wait a timeout.",
           "Call reset() on each CUDA graph before destroy_process_group().",
           "In a DataLoader, num_workers=0 puts the stuck line into the report.",
           "If the rank is only slow, as in a checkpoint or a compilation, raise --timeout."}};
}

}  // namespace whyhang
