#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {

// The ranks that queue for the lock only follow from it.
Outcome deadlock_outside_collectives(const Root& root) {
  if (root.kind != RootKind::absence) return Declined{"no call waits for an absent rank"};
  Participants holders;
  Participants queued;
  for (const Participant& absent : root.absent) {
    const Stack* stack = stack_of(absent);
    const auto holder = std::ranges::find_if(root.callers, [&](const Participant& caller) {
      return stack != nullptr && holds_what_it_awaits(*caller.process, *absent.process, *stack);
    });
    const auto waits = [](const Thread& thread) { return thread.wait.has_value(); };
    if (holder == root.callers.end() || std::ranges::none_of(holder->process->threads, waits)) continue;
    queued.push_back(absent);
    if (std::ranges::count(holders, holder->process, &Participant::process) == 0) holders.push_back(*holder);
  }
  if (holders.empty()) return Declined{"no absent rank waits for something that a waiting rank holds"};

  Finding finding = make_finding(Code::deadlock_outside_collectives, root, {.culprits = holders});
  const Ranks behind = ranks_of(queued);
  const bool is_lock = stack_of(queued.front())->awaited == trace::Resource::file_lock;
  finding.summary =
      fmt::format("{} {} {} in {}, which waits for {}, who {} {}", name_ranks(finding.culprit_ranks),
                  agree(finding.culprit_ranks, "holds", "hold"), is_lock ? "a file lock" : "one end of a pipe",
                  name_call(holders.front()), name_ranks(behind), agree(behind, "waits", "wait"),
                  is_lock ? "for that lock" : "at the other");
  for (const Participant& participant : queued) {
    finding.waiting_ranks.insert(participant.rank());
    add_location(finding, Role::waiting, stack_of(participant)->site, *participant.process, participant.rank(),
                 is_lock ? "for the lock" : "on the pipe");
  }
  if (is_lock) finding.details.push_back(fmt::format("the lock is on {}", stack_of(queued.front())->awaited_name));
  finding.help = is_lock ? "release the lock before that call, since no rank that waits for the lock can join it"
                         : "use the pipe and make that call in the same order on both sides";
  return finding;
}

Outcome ranks_wait_for_each_other(const Standstill& standstill) {
  const Stack& stack = *stack_of(standstill.blocked.front());
  if (!standstill.is_cycle && stack.awaited != trace::Resource::store_key)
    return Declined{"a rank waits for something that need not come from another"};
  Finding finding = make_finding(Code::deadlock_outside_collectives, standstill);
  const Ranks blocked = finding.culprit_ranks;
  if (standstill.is_cycle) {
    finding.summary =
        fmt::format("each of {} waits for a lock or a pipe that another of them holds", name_ranks(blocked));
    finding.details.clear();
    for (const Participant& participant : standstill.blocked | std::views::take(3))
      finding.details.push_back(
          fmt::format("{} is {}", name_ranks({participant.rank()}), describe_activity(*stack_of(participant))));
    finding.help = "take locks in one order on every rank, and let one side of a pipe read while the other writes";
    return finding;
  }
  std::map<std::string_view, Ranks> by_key;
  for (const Participant& participant : standstill.blocked)
    by_key[stack_of(participant)->awaited_name].insert(participant.rank());
  finding.summary = fmt::format("{} {} for {} of a store, and no rank is left to set {}", name_ranks(blocked),
                                agree(blocked, "waits", "wait"),
                                by_key.size() > 1            ? "keys"
                                : stack.awaited_name.empty() ? "a key"
                                                             : fmt::format("the key \"{}\"", stack.awaited_name),
                                by_key.size() == 1 ? "it" : "them");
  for (const auto& [key, ranks] : by_key | std::views::take(by_key.size() == 1 ? 0 : 3))
    finding.details.push_back(fmt::format("{} {} for \"{}\"", name_ranks(ranks), agree(ranks, "waits", "wait"), key));
  finding.is_tie = by_key.size() > 1 || !standstill.ended.empty() || (stack.awaited_name.empty() && blocked.size() > 1);
  if (!standstill.ended.empty()) {
    finding.details.push_back(
        fmt::format("{} ended without setting it, and {}", name_ranks(ranks_of(standstill.ended)), kReasonForATie));
    finding.culprit_ranks.merge(ranks_of(standstill.ended));
  }
  finding.help = "check the condition under which a rank sets that key; a barrier needs a new counter for each round";
  return finding;
}

Explanation explanation_of_deadlock_outside_collectives() {
  return {.code = Code::deadlock_outside_collectives,
          .family = "Ranks",
          .title = "Ranks wait for each other through a lock, a pipe or a store",
          .meaning =
              "A rank holds a lock on a file, or one end of a pipe, while it waits for a rank on the same machine that "
              "is blocked on that. The kernel names the holder. Or else every rank waits for a key in a store, so that "
              "none can set it. It is reported after --timeout, since another thread or process could end the wait.",
          .language = "python",
          .example =
              "with open(\"cache.lock\", \"w\") as guard:\n    fcntl.flock(guard, fcntl.LOCK_EX)\n    dist.barrier()",
          .fixes = {"Move the collective out of the block that holds the lock.",
                    "Let one rank do the work without a lock, and have all ranks call barrier afterwards.",
                    "Give a barrier that is made of a store a new counter and a new key for each round."}};
}

}  // namespace whyhang
