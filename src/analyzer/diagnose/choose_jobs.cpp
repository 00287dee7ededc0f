// Dumps and logs are written at a hang, but a file can be missing for an innocent reason. So the ranks that were heard
// from are tried first, and the silent ones are added only if the waits of the others lead to nobody. Of several kinds
// of files, the one that gets furthest towards a cause is used.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "analyzer/describe/phrases.h"
#include "analyzer/diagnose/diagnose.h"
#include "analyzer/load/machine_events.h"
#include "analyzer/match/roots.h"

namespace whyhang {
namespace {

// How much a job's evidence can say, from least to most.
enum class Reach : std::uint8_t { nothing_waits, waits, silent_ranks, cause };

struct Candidate {
  Job job;
  Reach reach{};
};

// Whether a collective waits for a transfer before it is not recorded, so a cycle through both may not be one.
bool is_firm_cycle(const Root& root) {
  return root.kind == RootKind::cycle && (std::ranges::all_of(root.callers, &Participant::is_in_a_transfer) ||
                                          std::ranges::none_of(root.callers, &Participant::is_in_a_transfer));
}

bool names_a_cause(const Root& root) {
  return root.kind == RootKind::cycle ? is_firm_cycle(root) : root.kind != RootKind::no_progress;
}

// A cycle that leads nowhere else, and lasted until a timeout, is a deadlock.
void confirm_cycles(Job& job, const std::vector<Root>& roots) {
  std::set<const Process*> caught;
  for (const Root& root : roots) {
    for (const Participant& participant : root.callers) {
      if (root.kind == RootKind::cycle) caught.insert(participant.process);
    }
  }
  for (Process& process : job.processes) {
    if (!caught.contains(&process)) continue;
    for (Member& member : process.members) member.head.lasting = true;
    for (Thread& thread : process.threads) thread.wait->lasting = true;
  }
}

// Gloo has no device to wait for, so a call that all have made is about to end, unless a link has failed.
bool is_host_call_under_way(const Root& root) {
  if (root.kind != RootKind::no_progress) return false;
  const Member* member = root.callers.front().member;
  return member != nullptr && member->communicator->traits().runs_on_host && member->communicator->has_all_members();
}

std::string describe_waits(const std::vector<Root>& roots) {
  const auto absence = std::ranges::find(roots, RootKind::absence, &Root::kind);
  if (absence == roots.end()) return "calls were unfinished";
  const Site* site = absence->callers.front().site();
  return fmt::format("{} waited for {}{}", name_ranks(ranks_of(absence->callers)),
                     name_ranks(ranks_of(absence->absent)), site == nullptr ? "" : " at " + name_site(*site));
}

bool rests_on_waits_alone(const ObservedJob& observed, const Job& job, const std::vector<Root>& roots) {
  return !roots.empty() && !observed.has_failure && job.reported_faults.empty() &&
         std::ranges::count(roots, RootKind::mismatch, &Root::kind) == 0;
}

// Ranks wait for each other all the time, so without a timeout an unfinished call may be no stall. Returns why not.
std::optional<std::string> explain_waits_away(const ObservedJob& observed, const Job& job) {
  const DumpedWaits& waits = observed.waits;
  using enum DumpedWaits::Length;
  const std::vector<Root> roots = find_roots(job);
  if (!rests_on_waits_alone(observed, job, roots) || waits.length == unusual) return std::nullopt;
  if (waits.length == usual) {
    return fmt::format(
        "when the dumps were written, {} for {:.1f} s at most, as in a job that runs; dump again if it stands still",
        describe_waits(roots), waits.longest);
  }
  if (observed.was_ended_from_outside && std::ranges::none_of(roots, is_firm_cycle))
    return fmt::format("when last heard from, {}, as in a job that runs", describe_waits(roots));
  if (waits.are_routine && std::ranges::count(roots, RootKind::absence, &Root::kind) == std::ssize(roots)) {
    return fmt::format(
        "{}, as they may in any step; the files do not show for how long, so copy the dumps with their times (cp -p, "
        "rsync -t), or add the job's log",
        describe_waits(roots));
  }
  if (std::ranges::any_of(roots, is_host_call_under_way))
    return "all members had made a call that is unfinished, as in a job that runs; if it stands still, check the "
           "network";
  return std::nullopt;
}

// What a stall rests on, where no log shows that the job had failed.
void note_assumption(const ObservedJob& observed, Job& job) {
  const DumpedWaits& waits = observed.waits;
  if (observed.source == Source::nccl_log)
    job.notices.emplace("no timeout is logged, so this holds only if the job had stopped and the logs are whole");
  if (observed.source != Source::flight_recorder) return;
  job.notices.insert(
      waits.length == DumpedWaits::Length::unusual
          ? fmt::format(
                "by the times of the files the wait lasted {:.0f} s; if they are copies, it may have been shorter",
                waits.longest)
          : "the files do not show how long the wait lasted, so this holds only if the job had stopped; add its log, "
            "or copy the dumps with their times");
}

Candidate assess(const ObservedJob& observed, Job job) {
  const std::vector<Root> roots = find_roots(job);
  Reach reach = roots.empty() ? Reach::nothing_waits : Reach::waits;
  if (!job.reported_faults.empty() || std::ranges::any_of(roots, names_a_cause)) reach = Reach::cause;
  if (reach == Reach::cause || observed.silent.empty()) confirm_cycles(job, roots);
  if (rests_on_waits_alone(observed, job, roots) && !std::ranges::all_of(roots, is_firm_cycle))
    note_assumption(observed, job);
  return {std::move(job), reach};
}

Candidate choose_among_readings(ObservedJob& observed) {
  Candidate chosen = assess(observed, std::move(observed.job));
  const std::optional<std::string> why_running = explain_waits_away(observed, chosen.job);
  if (observed.without_waits && (why_running || (chosen.reach == Reach::waits && observed.has_stale_ranks))) {
    chosen = assess(observed, std::move(*observed.without_waits));
    if (why_running) chosen.job.notices.insert(*why_running);
  }
  if (chosen.reach == Reach::waits && observed.with_silent_ranks) {
    Candidate with_silent = assess(observed, std::move(*observed.with_silent_ranks));
    if (with_silent.reach == Reach::cause) return {std::move(with_silent.job), Reach::silent_ranks};
  }
  if (chosen.reach == Reach::nothing_waits && chosen.job.notices.empty() && !observed.has_failure &&
      !observed.was_ended_from_outside)
    chosen.job.notices.emplace("no call is unfinished or out of line, but only a trace shows that a job is well");
  return chosen;
}

// Traces say the most, unless they lack ranks and show nothing wrong.
bool is_conclusive(const Job& traced) {
  const auto is_a_cause = [](const Root& root) { return root.kind != RootKind::no_progress; };
  return std::ssize(traced.processes) >= traced.world_size || std::ranges::any_of(find_roots(traced), is_a_cause);
}

void choose_among_sources(Evidence& evidence) {
  std::optional<Candidate> best;
  std::string kind;
  std::vector<std::string> unused;
  for (ObservedJob& observed : std::exchange(evidence.observed_jobs, {})) {
    Candidate candidate = choose_among_readings(observed);
    const bool is_better = !best || candidate.reach > best->reach;
    if (best) unused.push_back(is_better ? kind : observed.kind);
    if (is_better) std::tie(best, kind) = std::pair(std::move(candidate), observed.kind);
  }
  if (!best) return;
  if (!unused.empty())
    best->job.notices.insert(fmt::format("the {} were read too, and get no further", list_some(unused)));

  if (evidence.jobs.empty() || (best->reach == Reach::cause && std::ranges::none_of(evidence.jobs, is_conclusive))) {
    evidence.jobs.clear();
    evidence.jobs.push_back(std::move(best->job));
    evidence.kind = kind;
  } else if (best->reach != Reach::nothing_waits) {
    evidence.remarks.push_back(
        fmt::format("the traces were used, and not the {}; give those alone for their verdict", kind));
  }
}

}  // namespace

void choose_jobs(Evidence& evidence) {
  choose_among_sources(evidence);
  for (Job& job : evidence.jobs) add_machine_events(evidence.logs, job);
}

}  // namespace whyhang
