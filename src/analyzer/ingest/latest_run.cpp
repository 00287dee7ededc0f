#include "analyzer/ingest/latest_run.h"

#include <algorithm>
#include <map>

namespace whyhang {

// Only the times of one rank are compared, and those come from one clock unless the rank has moved to another host.
void keep_latest_run(std::vector<Testimony>& testimonies, const std::function<std::string(const Testimony&)>& unit_of,
                     std::vector<Skipped>& skipped) {
  const auto worth = [](const Testimony* witness) {
    return std::tuple(witness->latest_time, witness->calls.size(), witness->stacks.size());
  };
  std::map<GlobalRank, const Testimony*> latest;
  for (const Testimony& witness : testimonies) {
    const Testimony*& best = latest[witness.rank];
    if (best == nullptr || worth(&witness) >= worth(best)) best = &witness;
  }
  std::map<std::string, std::ptrdiff_t> margins;
  for (const Testimony& witness : testimonies) {
    const Testimony* best = latest[witness.rank];
    const bool is_superseded = witness.latest_time < best->latest_time && unit_of(*best) != unit_of(witness);
    margins[unit_of(witness)] += is_superseded ? -1 : 1;
  }

  std::vector<bool> is_kept;
  std::set<std::string> used;
  std::map<std::string, std::string> reasons;
  for (const Testimony& witness : testimonies) {
    const Testimony* best = latest[witness.rank];
    const bool is_earlier = witness.latest_time < best->latest_time || margins[unit_of(witness)] < 0;
    is_kept.push_back(best == &witness && !is_earlier);
    if (is_kept.back()) used.insert(witness.origin);
    reasons[witness.origin] = is_earlier ? "is of an earlier run, or an earlier moment" : "repeats another file";
  }
  for (const auto& [origin, reason] : reasons) {
    if (!used.contains(origin)) skipped.push_back({origin, reason});
  }
  const Testimony* const first = testimonies.data();
  std::erase_if(testimonies, [&](const Testimony& witness) { return !is_kept[&witness - first]; });
}

}  // namespace whyhang
