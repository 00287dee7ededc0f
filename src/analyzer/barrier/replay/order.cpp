#include "analyzer/barrier/replay/order.h"

#include <algorithm>

namespace whyhang::barrier {
namespace {

constexpr std::size_t kMaxRaces = 16;

void merge_clock(std::vector<std::uint32_t>& clock, const std::vector<std::uint32_t>& other) {
  clock.resize(std::max(clock.size(), other.size()));
  for (std::size_t warp = 0; warp < other.size(); ++warp) clock[warp] = std::max(clock[warp], other[warp]);
}

}  // namespace

void Generation::add(const Event& event) {
  std::erase_if(events, [&](const Event& other) { return other.warp == event.warp; });
  events.push_back(event);
}

Order::Order(std::size_t warps, std::optional<Event> held)
    : clocks_(warps, std::vector<std::uint32_t>(warps)), held_(held) {
  WHYHANG_ASSERT(!held || held->warp < warps);
}

bool Order::let_go() {
  if (!held_ || !is_held(held_->warp)) return false;
  held_.reset();
  return true;
}

Event Order::step(std::uint32_t warp, SyncId sync) { return {warp, clocks_.empty() ? 0 : ++clocks_[warp][warp], sync}; }

void Order::arrive(const Event& event, Generation& generation) const {
  if (clocks_.empty()) return;
  merge_clock(generation.clock, clocks_[event.warp]);
  generation.add(event);
}

void Order::pass(std::uint32_t warp, const Generation& generation) {
  if (!clocks_.empty()) merge_clock(clocks_[warp], generation.clock);
}

void Order::expect_before(const Generation& earlier, const Event& later) {
  if (!clocks_.empty()) compare(earlier, clocks_[later.warp], later);
}

void Order::expect_before(const Generation& earlier, const Generation& later) {
  if (!later.events.empty()) compare(earlier, later.clock, later.events.back());
}

void Order::compare(const Generation& earlier, const std::vector<std::uint32_t>& clock, const Event& later) {
  for (const Event& event : earlier.events) {
    if (clock[event.warp] >= event.time) continue;
    Race* latest = nullptr;
    std::size_t alike = 0;
    for (Race& race : races_) {
      if (race.first.sync != event.sync || race.second.sync != later.sync) continue;
      latest = &race;
      ++alike;
    }
    if (alike > 1) {
      *latest = {event, later};
    } else if (races_.size() < kMaxRaces) {
      races_.push_back({event, later});
    }
  }
}

}  // namespace whyhang::barrier
