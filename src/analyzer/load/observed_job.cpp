#include "analyzer/load/observed_job.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/ingest/merge/job_builder.h"
#include "analyzer/ingest/merge/reconcile.h"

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

// Ranks that a log mentions only in passing are as good as silent.
bool says_something(const Observation& observation) {
  return observation.source != Source::torch_log || !observation.groups.empty() || observation.may_wait_unseen;
}

}  // namespace

ObservedJob make_job(Account account, std::string kind) {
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

  ObservedJob observed{.kind = std::move(kind),
                       .source = observations.empty() ? Source::other : observations.front().source,
                       .job = build_job(account, groups, {}),
                       .silent = silent,
                       .waits = time_dumped_waits(observations),
                       .has_stale_ranks = !stale.empty(),
                       .has_failure = account.has_failure,
                       .was_ended_from_outside = account.was_ended_from_outside};
  if (!account.has_failure || !stale.empty())
    observed.without_waits = build_job(account, groups, {.without_waits = true});
  // A launcher ends most ranks before they have logged anything, while a timeout makes every live rank dump.
  const bool has_dumps = std::ranges::count(observations, Source::flight_recorder, &Observation::source) != 0;
  if (!account.has_unreadable_rank && silent.size() * (has_dumps ? 1 : 2) <= heard)
    observed.with_silent_ranks = build_job(account, groups, {.suspects = &silent});
  if (!silent.empty() && heard > 0 && observed.source != Source::ras) {
    const auto notice =
        fmt::format("nothing is known of {}; add their dumps or logs if they exist", name_ranks(silent));
    observed.job.notices.insert(notice);
    if (observed.without_waits) observed.without_waits->notices.insert(notice);
  }
  return observed;
}

}  // namespace whyhang
