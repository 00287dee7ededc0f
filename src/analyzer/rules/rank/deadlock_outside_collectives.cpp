#include <fmt/format.h>

#include <algorithm>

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
      return stack != nullptr && stack->lock_holder == caller.process->pid &&
             absent.process->host == caller.process->host;
    });
    const auto waits = [](const Thread& thread) { return thread.wait.has_value(); };
    if (holder == root.callers.end() || std::ranges::none_of(holder->process->threads, waits)) continue;
    queued.push_back(absent);
    if (std::ranges::count(holders, holder->process, &Participant::process) == 0) holders.push_back(*holder);
  }
  if (holders.empty()) return Declined{"no absent rank waits for a lock that a waiting rank holds"};

  Finding finding = make_finding(Code::deadlock_outside_collectives, root, {.culprits = holders});
  const Ranks behind = ranks_of(queued);
  finding.summary = fmt::format("{} {} a file lock in {}, which waits for {}, who {} that lock",
                                name_ranks(finding.culprit_ranks), agree(finding.culprit_ranks, "holds", "hold"),
                                name_call(holders.front()), name_ranks(behind), agree(behind, "needs", "need"));
  for (const Participant& participant : queued) {
    finding.waiting_ranks.insert(participant.rank());
    add_location(finding, Role::waiting, stack_of(participant)->site, *participant.process, participant.rank(),
                 "for the lock");
  }
  finding.help = "release the lock before that call, since no rank that waits for the lock can join it";
  return finding;
}

Explanation explanation_of_deadlock_outside_collectives() {
  return {.code = Code::deadlock_outside_collectives,
          .family = "Ranks",
          .title = "A rank waits in a collective while it holds what another needs",
          .meaning =
              "The rank holds a lock on a file, and waits for a rank on the same machine that is blocked on that lock. "
              "The kernel's list of locks names the holder. It is reported after --timeout, since another thread of "
              "the holder could release the lock.",
          .language = "python",
          .example =
              "with open(\"cache.lock\", \"w\") as guard:\n    fcntl.flock(guard, fcntl.LOCK_EX)\n    dist.barrier()",
          .fixes = {"Move the collective out of the block that holds the lock.",
                    "Let one rank do the work without a lock, and have all ranks call barrier afterwards."}};
}

}  // namespace whyhang
