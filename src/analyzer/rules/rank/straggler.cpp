#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

constexpr double kBeatSeconds = static_cast<double>(trace::kHeartbeatPeriodNs) / 1e9;
constexpr std::uint32_t kMinWaits = 5;

double beats_in_all_groups(const Member& member) {
  double beats = 0;
  for (const Member& other : member.process->members) beats += other.rank == member.rank ? other.waiting.beats : 0;
  return beats;
}

// One long wait, as for a checkpoint, is no pattern.
double usual_beats(const Member* member) { return member->waiting.beats - member->waiting.longest_beats; }

}  // namespace

// The rank that comes last is the one that does not wait, so no clocks are compared. A rank that spends the time
// waiting in another group is only passing a delay on.
void straggler(const Job& job, Findings& findings) {
  Ranks named;
  for (const Communicator& communicator : job.communicators) {
    if (communicator.members.size() < 2 || communicator.is_forming ||
        communicator.members.front()->issued() < kMinWaits)
      continue;
    std::vector<const Member*> members = communicator.members;
    std::ranges::sort(members, {}, usual_beats);
    const Member& typical = *members[members.size() / 2];
    const double waited = usual_beats(&typical);
    const auto is_late = [&](const Member* member) {
      const double lead = waited - beats_in_all_groups(*member);
      return lead >= std::max({10.0, 3 * std::sqrt(waited), waited / 2}) && !named.contains(member->rank);
    };
    if (typical.waiting.waits < kMinWaits || std::ranges::none_of(members, is_late)) continue;

    Finding finding{.code = Code::straggler, .severity = Severity::note, .verdict = Verdict::healthy};
    Participants late;
    for (const Member* member : members) {
      (is_late(member) ? finding.culprit_ranks : finding.waiting_ranks).insert(member->rank);
      if (is_late(member)) late.push_back({member->process, member});
    }
    const Member& latest = *late.front().member;
    named.insert(finding.culprit_ranks.begin(), finding.culprit_ranks.end());
    add_hosts(finding, late);
    finding.summary = fmt::format("{} {} slow, and kept each other rank of {} waiting for about {:.1f} s",
                                  name_ranks(finding.culprit_ranks), agree(finding.culprit_ranks, "is", "are"),
                                  communicator.name, (typical.waiting.beats - latest.waiting.beats) * kBeatSeconds);
    finding.details.push_back(fmt::format("{} waited at least {} times, {:.1f} s in all; {} waited {:.1f} s",
                                          name_ranks({typical.rank}), typical.waiting.waits,
                                          typical.waiting.beats * kBeatSeconds, name_ranks({latest.rank}),
                                          latest.waiting.beats * kBeatSeconds));
    finding.help = fmt::format(
        "compare the batches and extra work, such as logging, with other ranks'; then check the hardware and load of "
        "{}",
        list_some(finding.hosts));
    findings.push_back(std::move(finding));
  }
}

Explanation explanation_of_straggler() {
  return {Code::straggler,
          "Ranks",
          "One rank is late again and again",
          "The job is not hung, but the other ranks keep waiting for the same one, so all run at its pace. This is "
          "a note. A rank that is late because it waits in another group is not named.",
          "python",
          "if rank == 0:\n"
          "    save_images(batch)  # in every step\n"
          "model(batch).sum().backward()",
          {"Compare its batches and its extra work, such as logging, with the others'.",
           "If those are equal, check the clocks, storage and other tenants of its host."}};
}

}  // namespace whyhang
