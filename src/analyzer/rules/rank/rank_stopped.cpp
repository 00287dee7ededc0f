#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {

// A rank may also be stopped in the middle of a call, and then nobody is missing from it.
Outcome rank_stopped(const Root& root) {
  if (root.proven || root.kind == RootKind::cycle)
    return Declined{"the root is proven or a cycle, which no stopped rank explains"};
  const auto is_stopped = [](const Participant& participant) {
    return participant.process->life == Life::stopped || participant.process->termination.was_stopped != 0;
  };
  Blame blame;
  std::ranges::copy_if(root.kind == RootKind::no_progress ? root.callers : root.absent,
                       std::back_inserter(blame.culprits), is_stopped);
  Participants waiters;
  for (const Participants* participants : {&root.callers, &root.bystanders})
    std::ranges::remove_copy_if(*participants, std::back_inserter(waiters), is_stopped);
  if (blame.culprits.empty() || waiters.empty()) return Declined{"no running rank waits for a stopped one"};

  Finding finding = make_finding(Code::rank_stopped, root, blame);
  const Process& process = *blame.culprits.front().process;
  const Ranks& ranks = finding.culprit_ranks;
  finding.summary = fmt::format("{} {} stopped, by a signal, a debugger or a frozen cgroup", name_ranks(ranks),
                                process.has_ended() ? agree(ranks, "was", "were") : agree(ranks, "is", "are"));
  finding.details.push_back(describe_waiters(waiters));
  std::set<std::uint32_t> pids;
  for (const Participant& participant : blame.culprits) {
    if (participant.process->host == process.host) pids.insert(participant.process->pid);
  }
  finding.help = process.has_ended()
                     ? fmt::format("find what stops processes on {}", process.host)
                     : fmt::format("run `kill -CONT {}` on {}, or detach the debugger, and the job goes on",
                                   fmt::join(pids, " "), process.host);
  return finding;
}

Explanation explanation_of_rank_stopped() {
  return {Code::rank_stopped,
          "Ranks",
          "A rank is stopped by a signal, a debugger or a frozen cgroup",
          "The process exists and none of its threads runs, so its peers wait. The job goes on once it is resumed, "
          "unless a timeout of the job's own has run out.",
          "sh",
          "kill -STOP \"$pid_of_rank_1\"",
          {"Resume it with `kill -CONT PID`, or detach the debugger.",
           "If nobody meant it, find what stops processes on that host."}};
}

}  // namespace whyhang
