// Dumps and logs are written at a hang, but a file can be missing for an innocent reason. So the job is first built
// from the ranks that were heard. Only if their waits lead to nobody, and most ranks were heard, are the silent ones
// added.
#include "analyzer/load/observed_job.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/describe/phrases.h"
#include "analyzer/ingest/formats/dump_times.h"
#include "analyzer/ingest/merge/job_builder.h"
#include "analyzer/ingest/merge/reconcile.h"
#include "analyzer/match/roots.h"

namespace whyhang {
namespace {

std::int32_t world_size_of(const Account& account) {
  GlobalRank highest{account.world_size - 1};
  std::set<const void*> lists;
  for (const Observation& observation : account.observations) {
    highest = std::max(highest, observation.rank);
    for (const SeenGroup& group : observation.groups) {
      if (group.ranks != nullptr && lists.insert(group.ranks.get()).second)
        highest = std::max(highest, std::ranges::max(*group.ranks));
    }
  }
  return static_cast<std::int32_t>(highest) + 1;
}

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

// Ranks that a log mentions only in passing are as good as silent.
bool says_something(const Observation& observation) {
  return observation.source != Source::torch_log || !observation.groups.empty() || observation.may_wait_unseen;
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

bool rests_on_waits_alone(const Account& account, const Job& job, const std::vector<Root>& roots) {
  return !roots.empty() && !account.has_failure && job.reported_faults.empty() &&
         std::ranges::count(roots, RootKind::mismatch, &Root::kind) == 0;
}

// Ranks wait for each other all the time, so without a timeout an unfinished call may be no stall. Returns why not.
std::optional<std::string> explain_waits_away(const Account& account, const Job& job, const DumpedWaits& waits) {
  using enum DumpedWaits::Length;
  const std::vector<Root> roots = find_roots(job);
  if (!rests_on_waits_alone(account, job, roots) || waits.length == unusual) return std::nullopt;
  if (waits.length == usual) {
    return fmt::format(
        "when the dumps were written, {} for {:.1f} s at most, as in a job that runs; dump again if it stands still",
        describe_waits(roots), waits.longest);
  }
  if (account.was_ended_from_outside && std::ranges::none_of(roots, is_firm_cycle))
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
void note_assumption(const Account& account, const DumpedWaits& waits, Job& job) {
  const Source source = account.observations.front().source;
  if (source == Source::nccl_log)
    job.notices.emplace("no timeout is logged, so this holds only if the job had stopped and the logs are whole");
  if (source != Source::flight_recorder) return;
  job.notices.insert(
      waits.length == DumpedWaits::Length::unusual
          ? fmt::format(
                "by the times of the files the wait lasted {:.0f} s; if they are copies, it may have been shorter",
                waits.longest)
          : "the files do not show how long the wait lasted, so this holds only if the job had stopped; add its log, "
            "or copy the dumps with their times");
}

}  // namespace

ObservedJob make_job(Account account) {
  std::vector<Observation>& observations = account.observations;
  std::ranges::sort(observations, {}, &Observation::rank);
  account.world_size = world_size_of(account);
  std::vector<JointGroup> groups = join_groups(observations, account.world_size);
  const Ranks stale = find_ranks_out_of_step(groups);
  if (!stale.empty()) {
    account.notices.insert(fmt::format(
        "left out {}, whose calls are of another moment than the others': the files are of an earlier run, the job was "
        "still making progress, or the recorder was off there",
        name_ranks(stale)));
    std::erase_if(observations, [&](const Observation& observation) { return stale.contains(observation.rank); });
    groups = join_groups(observations, account.world_size);
  }
  reconcile(groups, observations);

  Ranks silent;
  for (std::int32_t rank = 0; rank < account.world_size; ++rank) silent.insert(silent.end(), GlobalRank{rank});
  std::size_t heard = 0;
  for (const Observation& observation : observations) {
    if (says_something(observation) || !observation.reported_faults.empty()) heard += silent.erase(observation.rank);
  }
  for (const GlobalRank rank : stale) silent.erase(rank);

  const DumpedWaits waits = time_dumped_waits(observations);
  const auto attempt = [&](const BuildOptions& options) {
    ObservedJob built{build_job(account, groups, options)};
    const std::vector<Root> roots = find_roots(built.job);
    if (!roots.empty()) built.reach = Reach::waits;
    if (!built.job.reported_faults.empty() || std::ranges::any_of(roots, names_a_cause)) built.reach = Reach::cause;
    if (built.reach == Reach::cause || silent.empty()) confirm_cycles(built.job, roots);
    if (rests_on_waits_alone(account, built.job, roots) && !std::ranges::all_of(roots, is_firm_cycle))
      note_assumption(account, waits, built.job);
    return built;
  };
  ObservedJob built = attempt({});
  if (const auto reason = explain_waits_away(account, built.job, waits)) {
    account.notices.insert(*reason);
    built = attempt({.without_waits = true});
  }
  if (built.reach == Reach::waits && !stale.empty()) built = attempt({.without_waits = true});

  // A launcher ends most ranks before they have logged anything, while a timeout makes every live rank dump.
  const bool has_dumps = std::ranges::count(observations, Source::flight_recorder, &Observation::source) != 0;
  if (built.reach == Reach::waits && !account.has_unreadable_rank && silent.size() * (has_dumps ? 1 : 2) <= heard) {
    ObservedJob with_silent = attempt({.suspects = &silent});
    if (with_silent.reach == Reach::cause) return {std::move(with_silent.job), Reach::silent_ranks};
  }
  if (!silent.empty() && heard > 0 && observations.front().source != Source::ras)
    built.job.notices.insert(
        fmt::format("nothing is known of {}; add their dumps or logs if they exist", name_ranks(silent)));
  if (built.reach == Reach::nothing_waits && built.job.notices.empty() && !account.has_failure &&
      !account.was_ended_from_outside)
    built.job.notices.emplace("no call is unfinished or out of line, but only a trace shows that a job is well");
  return built;
}

}  // namespace whyhang
