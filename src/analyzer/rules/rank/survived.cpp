// Faults that the program has dealt with itself. They cost it time or a rank, so they earn a warning.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/match/deaths.h"
#include "analyzer/rules/rule.h"

namespace whyhang {

void mark_as_survived(Finding& finding, Severity severity, std::string how) {
  finding.severity = severity;
  finding.verdict = severity == Severity::note ? Verdict::healthy : Verdict::hazard;
  finding.details.push_back(std::move(how));
}

void survived_death(const Job& job, Findings& findings) {
  Root root{.kind = RootKind::death, .proven = true, .job = &job};
  const std::set<const Process*> left_behind = find_left_behind(job);
  for (const Process& process : job.processes) {
    if (left_behind.contains(&process)) root.absent.push_back({&process});
  }
  if (root.absent.empty()) return;
  Outcome outcome = rank_failed(root, std::nullopt);
  if (std::holds_alternative<Declined>(outcome)) outcome = rank_died(root);
  mark_as_survived(findings.emplace_back(std::get<Finding>(std::move(outcome))), Severity::warning,
                   "the other ranks formed a new group and went on");
}

void survived_timeout(const Job& job, Findings& findings) {
  const std::set<const Process*> left_behind = find_left_behind(job);
  std::set<const Communicator*> examined;
  for (const Process& process : job.processes) {
    const auto call = std::ranges::find_if(process.calls, [](const Call& one) {
      return one.was_given_up && !one.in_background && one.channel == nullptr;
    });
    if (call == process.calls.end() || !examined.insert(call->member->communicator).second) continue;
    Ranks absent;
    for (const Member* member : call->member->communicator->members) {
      if (member->issued() <= call->index() && !member->process->outdated_for && !left_behind.contains(member->process))
        absent.insert(member->rank);
    }
    if (absent.empty()) continue;
    const Participant caller{&process, call->member, &*call};
    Finding& finding = findings.emplace_back(Finding{.code = Code::collective_missing});
    finding.summary = fmt::format("{} gave up on {}, which {} did not call", name_ranks({process.rank}),
                                  name_call_and_group(caller), name_ranks(absent));
    add_location(finding, Role::origin, call->site, process, process.rank, name_call(caller));
    mark_as_survived(finding, Severity::warning, "the call failed, and the program caught the error and went on");
    finding.help = "if that is meant, pass --allow collective-missing, and make no further call in that group";
    return;
  }
}

}  // namespace whyhang
