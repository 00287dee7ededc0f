// The rank that comes last is the one that does not wait, so no clocks are compared. A rank that spends the time
// waiting in another group is only passing a delay on.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

constexpr double kBeatSeconds = static_cast<double>(trace::kHeartbeatPeriodNs) / 1e9;
constexpr std::uint32_t kMinWaits = 5;
constexpr std::size_t kMinSteps = 3;

// The time since one of a process's earlier reads. Past the last of them, it is the process's whole life.
struct Period {
  std::size_t index = 0;

  trace::Waiting waiting_of(const Member& member) const {
    const trace::Waiting before =
        index < member.earlier_waiting.size() ? member.earlier_waiting[index] : trace::Waiting{};
    const trace::Waiting& now = member.waiting;
    if (before.waits > now.waits || before.beats > now.beats) return now;  // another communicator had its place
    const std::uint32_t waits = now.waits - before.waits;
    const std::uint32_t beats = now.beats - before.beats;
    return {waits, beats, std::min(now.longest_beats, beats - std::min(beats, waits - std::min(waits, 1U)))};
  }
  // One long wait, as for a checkpoint, is no pattern.
  double usual_beats(const Member& member) const { return waiting_of(member).beats - waiting_of(member).longest_beats; }
  double beats_in_all_groups(const Member& member) const {
    double beats = 0;
    for (const Member& other : member.process->members)
      beats += other.rank == member.rank ? waiting_of(other).beats : 0;
    return beats;
  }
  // None for the whole life, whose first part is no training.
  std::optional<Seconds> length_for(const Process& process) const {
    if (index >= process.earlier_times.size()) return std::nullopt;
    return process.calls.back().time - process.earlier_times[index];
  }
};

// The medians over the latest steps.
struct Pace {
  Seconds seconds = 0;
  double records = 0;
  bool has_steps = false;
};

template <typename Value>
Value median_of(std::vector<Value> values) {
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

// Where nothing counts steps, the rarest line that calls again and again marks the rounds of the loop.
std::optional<Pace> pace_of(const Process& process) {
  constexpr std::size_t kLatestSteps = 9;
  std::vector<const Call*> starts;
  std::map<const Site*, std::vector<const Call*>> by_site;
  for (const Call& call : process.calls) {
    if (call.has_step && (starts.empty() || starts.back()->step != call.step)) starts.push_back(&call);
    by_site[call.site].push_back(&call);
  }
  const bool has_steps = starts.size() >= kMinSteps;
  if (!has_steps) starts.clear();
  for (const auto& [site, calls] : by_site) {
    if (!has_steps && calls.size() >= kMinWaits && (starts.empty() || calls.size() < starts.size())) starts = calls;
  }
  if (starts.empty()) return std::nullopt;
  std::vector<Seconds> seconds;
  std::vector<std::uint64_t> records;
  for (std::size_t index = starts.size() - 1; index > 0 && seconds.size() < kLatestSteps; --index) {
    seconds.push_back(starts[index]->time - starts[index - 1]->time);
    records.push_back(starts[index]->order - starts[index - 1]->order);
  }
  return Pace{median_of(seconds), static_cast<double>(median_of(records)), has_steps};
}

// The line at which the rank spends most beyond what its peer spends there.
std::optional<SampledLine> find_slow_line(const Process& late, const Process& peer, double lost_share) {
  constexpr std::uint32_t kMinSamples = 4;
  constexpr double kLeastPartOfTheLoss = 0.3;
  std::optional<SampledLine> slowest;
  for (SampledLine line : late.sampled_lines) {
    const auto same = std::ranges::find(peer.sampled_lines, line.site, &SampledLine::site);
    if (same != peer.sampled_lines.end()) line.share -= same->share;
    if (line.samples >= kMinSamples && (!slowest || line.share > slowest->share)) slowest = line;
  }
  return slowest && slowest->share >= kLeastPartOfTheLoss * lost_share ? slowest : std::nullopt;
}

std::string name_stage_of(const Process& process) {
  std::set<int> stages;
  for (const Call& call : process.calls) {
    if (call.place.pass != trace::Pass::none) stages.insert(call.place.stage);
  }
  return stages.size() == 1 ? fmt::format(" (stage {})", *stages.begin()) : "";
}

// Returns the line, if the samples show one.
const Site* compare_steps(Finding& finding, const Participants& late, const Member& typical, Period period) {
  const Member& latest = *late.front().member;
  const std::optional<Pace> pace = pace_of(*typical.process);
  if (!pace || pace->seconds <= 0 || pace->records <= 0) return nullptr;
  // The shortest period that holds a few steps has the present pace.
  for (Period shorter; shorter.index < std::min(period.index, latest.earlier_waiting.size()); ++shorter.index) {
    if (shorter.length_for(*typical.process) >= kMinSteps * pace->seconds) period = shorter;
  }
  const std::optional<Seconds> length = period.length_for(*typical.process);
  const double steps = std::max(
      1.0, length ? *length / pace->seconds : static_cast<double>(typical.process->calls.back().order) / pace->records);
  const auto work_of = [&](const Member& member) {
    return std::max(0.0, pace->seconds - (period.beats_in_all_groups(member) * kBeatSeconds / steps));
  };
  finding.details.insert(finding.details.begin(),
                         fmt::format("a {} takes {:.2f} s: {}{} works for {:.2f} s of it, and {}{} for {:.2f} s",
                                     pace->has_steps ? "step" : "round of the loop", pace->seconds,
                                     name_ranks({latest.rank}), name_stage_of(*latest.process), work_of(latest),
                                     name_ranks({typical.rank}), name_stage_of(*typical.process), work_of(typical)));
  const Site* first = nullptr;
  for (const Participant& participant : late) {
    const double lost_share = (work_of(*participant.member) - work_of(typical)) / pace->seconds;
    const std::optional<SampledLine> line = find_slow_line(*participant.process, *typical.process, lost_share);
    if (!line) continue;
    add_location(finding, Role::culprit, line->site, *participant.process, participant.rank(), "loses its time here");
    if (first == nullptr) first = line->site;
  }
  return first;
}

// A bug seldom slows exactly the ranks of one machine.
bool are_whole_hosts(const Finding& finding, const Job& job) {
  std::map<std::string_view, std::size_t> ranks_by_host;
  for (const Process& process : job.processes) {
    ++ranks_by_host[process.host];
    if (std::ranges::count(finding.hosts, process.host) != 0 && !finding.culprit_ranks.contains(process.rank))
      return false;
  }
  return ranks_by_host.size() > 2 * finding.hosts.size() &&
         std::ranges::all_of(finding.hosts, [&](const std::string& host) { return ranks_by_host[host] > 1; });
}

std::optional<Finding> find_straggler(const Job& job, const Communicator& communicator, Period period,
                                      const Ranks& named) {
  std::vector<const Member*> members = communicator.members;
  std::ranges::sort(members, {}, [&](const Member* member) { return period.usual_beats(*member); });
  const Member& typical = *members[members.size() / 2];
  const double waited = period.usual_beats(typical);
  // A rank may have waited all the time since its snapshot, and the period of another may have begun at an old one.
  const bool may_span_more = typical.process->outdated_for && period.index < typical.earlier_waiting.size();
  const auto is_late = [&](const Member* member) {
    const Seconds unseen =
        (member->process->outdated_for ? *member->process->outdated_for + member->process->unheard_for : 0) +
        (may_span_more ? kOldestSnapshotAtATick : 0);
    const double lead = waited - period.beats_in_all_groups(*member) - (unseen / kBeatSeconds);
    return lead >= std::max({10.0, 3 * std::sqrt(waited), waited / 2}) && !named.contains(member->rank);
  };
  const trace::Waiting usual = period.waiting_of(typical);
  if (usual.waits < kMinWaits || std::ranges::none_of(members, is_late)) return std::nullopt;
  // Within a step or two, the stages of a pipeline wait for each other by design.
  const auto is_read = [](const Member* member) { return !member->process->is_summary; };
  const Member& witness =
      **std::min(std::find_if(members.begin() + (std::ssize(members) / 2), members.end(), is_read), members.end() - 1);
  const std::optional<Pace> pace = pace_of(*witness.process);
  if (is_read(&witness) && typical.process->training.source == trace::StepSource::pipeline &&
      (!pace || !pace->has_steps))
    return std::nullopt;

  Finding finding{.code = Code::straggler, .severity = Severity::note, .verdict = Verdict::healthy};
  Participants late;
  for (const Member* member : members) {
    (is_late(member) ? finding.culprit_ranks : finding.waiting_ranks).insert(member->rank);
    if (is_late(member)) late.push_back({member->process, member});
  }
  const Member& latest = *late.front().member;
  const Seconds own_wait = period.waiting_of(latest).beats * kBeatSeconds;
  add_hosts(finding, late);
  finding.is_fault_of_hosts =
      are_whole_hosts(finding, job) && name_stage_of(*latest.process) == name_stage_of(*typical.process);
  finding.summary = fmt::format("{} {} slow, and kept each other rank of {} waiting for about {:.1f} s",
                                name_ranks(finding.culprit_ranks), agree(finding.culprit_ranks, "is", "are"),
                                communicator.name, (usual.beats * kBeatSeconds) - own_wait);
  finding.details.push_back(fmt::format("{} waited at least {} times, {:.1f} s in all; {} waited {:.1f} s",
                                        name_ranks({typical.rank}), usual.waits, usual.beats * kBeatSeconds,
                                        name_ranks({latest.rank}), own_wait));
  const Site* line = compare_steps(finding, late, witness, period);
  finding.help = fmt::format("{} with other ranks'; then check the hardware and load of {}",
                             line != nullptr ? "compare its work at " + name_site(*line)
                                             : "compare the batches and extra work, such as logging,",
                             list_some(finding.hosts));
  return finding;
}

std::uint64_t calls_of(const Member& member) {
  std::uint64_t calls = member.issued();
  for (const Channel& channel : member.channels) calls += channel.posted;
  return calls;
}

}  // namespace

// The latest period comes first, but the shortest of all is too short to show a pattern.
void straggler(const Job& job, Findings& findings) {
  const auto [fewest, most] = std::ranges::minmax_element(
      job.processes, {}, [](const Process& process) { return process.earlier_times.size(); });
  if (fewest == job.processes.end()) return;
  std::vector<Period> periods;
  for (std::size_t index = 1; index < fewest->earlier_times.size(); ++index) periods.push_back({index});
  periods.push_back({most->earlier_times.size()});
  Ranks named;
  for (const Period period : periods) {
    for (const Communicator& communicator : job.communicators) {
      if (communicator.members.size() < 2 || communicator.is_forming ||
          calls_of(*communicator.members.front()) < kMinWaits)
        continue;
      std::optional<Finding> finding = find_straggler(job, communicator, period, named);
      if (!finding) continue;
      named.insert(finding->culprit_ranks.begin(), finding->culprit_ranks.end());
      findings.push_back(std::move(*finding));
    }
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
