#include "analyzer/ingest/common/latest_run.h"

#include <map>

namespace whyhang {

// Only the times of one rank are compared, and those come from one clock unless the rank has moved to another machine.
void keep_latest_run(std::vector<Observation>& observations,
                     const std::function<std::string(const Observation&)>& unit_of, std::vector<Skipped>& skipped) {
  const auto worth = [](const Observation* observation) {
    return std::tuple(observation->latest_time, observation->calls.size(), observation->stacks.size());
  };
  std::map<GlobalRank, const Observation*> latest;
  for (const Observation& observation : observations) {
    const Observation*& best = latest[observation.rank];
    if (best == nullptr || worth(&observation) >= worth(best)) best = &observation;
  }
  std::map<std::string, std::ptrdiff_t> margins;
  for (const Observation& observation : observations) {
    const Observation* best = latest[observation.rank];
    const bool is_superseded = observation.latest_time < best->latest_time && unit_of(*best) != unit_of(observation);
    margins[unit_of(observation)] += is_superseded ? -1 : 1;
  }

  std::vector<bool> is_kept;
  std::set<std::string> used;
  std::map<std::string, std::string> reasons;
  for (const Observation& observation : observations) {
    const Observation* best = latest[observation.rank];
    const bool is_earlier = observation.latest_time < best->latest_time || margins[unit_of(observation)] < 0;
    is_kept.push_back(best == &observation && !is_earlier);
    if (is_kept.back()) used.insert(observation.origin);
    reasons[observation.origin] = is_earlier ? "is of an earlier run, or an earlier moment" : "repeats another file";
  }
  for (const auto& [origin, reason] : reasons) {
    if (!used.contains(origin)) skipped.push_back({origin, reason});
  }
  const Observation* const first = observations.data();
  std::erase_if(observations, [&](const Observation& observation) { return !is_kept[&observation - first]; });
}

}  // namespace whyhang
