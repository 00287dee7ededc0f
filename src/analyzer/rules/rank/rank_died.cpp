#include <fmt/format.h>

#include <csignal>
#include <map>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

std::string advise_on_death(const Process& process) {
  const trace::Termination& termination = process.termination;
  if (termination.out_of_memory != 0)
    return fmt::format(
        "use less host memory (fewer loader workers, smaller caches) or raise the job's limit; see dmesg on {}",
        process.host);
  if (termination.sent_by_parent != 0)
    return fmt::format("read the launcher's output on {}: something told it to end its ranks", process.host);
  switch (termination.signal) {
    case SIGSEGV:
    case SIGABRT:
    case SIGILL:
    case SIGFPE: return "read the end of its output, and run again with PYTHONFAULTHANDLER=1 for the line of the crash";
    case SIGBUS: return "check that /dev/shm is not full and that no mapped file has shrunk";
    default:
      return fmt::format(
          "look in dmesg on {} for the out-of-memory killer, and in the scheduler's log for a limit or a preemption",
          process.host);
  }
}

}  // namespace

Outcome rank_died(const Root& root) {
  if (root.kind != RootKind::death) return Declined{"no rank has died"};
  Finding finding = make_finding(Code::rank_died, root, {.culprits = root.absent});
  std::map<int, Participants> by_signal;
  for (const Participant& participant : root.absent)
    by_signal[participant.process->termination.signal].push_back(participant);
  std::vector<std::string> ends;
  ends.reserve(by_signal.size());
  for (const auto& [signal, participants] : by_signal)
    ends.push_back(describe_life(ranks_of(participants), *participants.front().process));
  finding.summary = list_some(ends);
  const Process& process = *root.absent.front().process;
  if (process.termination.signal == 0) {
    finding.is_tie = root.absent.size() > 1;
    finding.details.emplace_back(root.absent.size() == 1
                                     ? "the signal is unknown: only a launcher that runs under whyhang records it"
                                     : "no signal is recorded, and the traces do not show which of them ended first");
  }
  if (!finding.waiting_ranks.empty())
    finding.details.emplace_back("the other ranks' waits and errors follow from that");
  add_hosts(finding, root.absent);
  finding.help = advise_on_death(process);
  return finding;
}

Explanation explanation_of_rank_died() {
  return {Code::rank_died,
          "Ranks",
          "A rank was killed, crashed or vanished with its host",
          "It ended with no exit of its own: by a signal such as SIGSEGV, by the out-of-memory killer, or with its "
          "machine. The peers' connection errors and the launcher's SIGTERM are consequences, and are not blamed.",
          "python",
          "if rank == 1:\n"
          "    os.kill(os.getpid(), signal.SIGKILL)  # as the out-of-memory killer does\n"
          "dist.barrier()",
          {"Look in dmesg on that host for the out-of-memory killer or a crash.",
           "Run with PYTHONFAULTHANDLER=1 to get the traceback of a crash.",
           "For a host that vanished, read the scheduler's log for a node failure or a preemption."}};
}

}  // namespace whyhang
