// A host beats for as long as it runs and reaches the folder. Where its beats ceased long before the
// others stopped waiting, that is the cause, whatever the rank was last seen to do. Both lengths are on their own
// clocks.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

Seconds time_seen_standing(const Process& process) {
  Seconds longest = process.quiet_for();
  for (const Thread& thread : process.threads) {
    if (thread.wait) longest = std::max(longest, thread.wait->duration);
  }
  return longest;
}

}  // namespace

Outcome host_vanished(const Root& root) {
  if (root.proven) return Declined{"the cause is proven without it"};
  Seconds waited = 0;
  for (const Participants* participants : {&root.callers, &root.bystanders}) {
    for (const Participant& participant : *participants) waited = std::max(waited, participant.waited());
  }
  const auto has_vanished = [&](const Process& process) {
    return process.has_fallen_silent() && time_seen_standing(process) < waited / 2;
  };
  std::set<std::string> hosts;
  for (const Participant& participant : root.absent.empty() ? root.callers : root.absent) {
    if (has_vanished(*participant.process)) hosts.insert(participant.process->host);
  }
  // Its last snapshot may be older than the communicator.
  const Member* waiter = root.kind == RootKind::no_progress ? root.callers.front().member : nullptr;
  if (waiter != nullptr && std::ssize(waiter->communicator->members) < waiter->communicator->size) {
    for (const Process& process : root.job->processes) {
      if (has_vanished(process)) hosts.insert(process.host);
    }
  }
  for (const Process& process : root.job->processes) {
    if (hosts.empty()) return Declined{"no host has stopped sending news"};
    if (!has_vanished(process) && !process.has_ended()) hosts.erase(process.host);
  }
  Blame blame;
  for (const Process& process : root.job->processes) {
    if (hosts.contains(process.host) && has_vanished(process)) blame.culprits.push_back({&process});
  }
  if (blame.culprits.empty()) return Declined{"no host has stopped sending news"};

  Finding finding = make_finding(Code::rank_died, root, blame);
  finding.hosts.assign(hosts.begin(), hosts.end());
  finding.is_fault_of_hosts = true;
  const std::string names = list_some(finding.hosts);
  finding.summary = fmt::format("{} {} vanished, with {}", names, hosts.size() == 1 ? "has" : "have",
                                name_ranks(finding.culprit_ranks));
  finding.details.push_back(fmt::format(
      "no trace was updated from there while the others waited {:.0f} s: down, frozen, or off the network", waited));
  finding.help = fmt::format(
      "check that {} can be reached, and read the scheduler's log for a node failure or a preemption", names);
  return finding;
}

}  // namespace whyhang
