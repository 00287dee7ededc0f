// Which warps are sure to come to a barrier before which others, whatever the schedule.
//
// A barrier that is used again and again goes through generations, which an mbarrier calls phases. If each arrival
// happens before every arrival of the next generation, then all schedules form the same generations, and one replay
// stands for all (Sharma, Bauer and Aiken, "Verification of Producer-Consumer Synchronization in GPU Programs", PLDI
// 2015). Vector clocks, with an entry for each warp, test that. Two events that are not ordered are a race, and name
// the schedule to try next: the same, but with the warp of the first held back until nothing else can move.
#pragma once

#include <optional>

#include "analyzer/barrier/ir/ir.h"

namespace whyhang::barrier {

struct Event {
  std::uint32_t warp = 0;  // counted through all the blocks that are replayed together
  std::uint32_t time = 0;  // in that warp's own events, from one
  SyncId sync = 0;
};

struct Race {
  Event first;
  Event second;
};

// The arrivals of one generation.
struct Generation {
  std::vector<std::uint32_t> clock;
  std::vector<Event> events;  // the latest of each warp

  void add(const Event& event);
};

class Order {
 public:
  // With no warps it follows nothing.
  Order(std::size_t warps, std::optional<Event> held);

  // Whether the warp's next event must wait.
  bool is_held(std::uint32_t warp) const { return held_ && held_->warp == warp && time_of(warp) + 1 == held_->time; }
  // Returns whether a warp was being held.
  bool let_go();

  Event step(std::uint32_t warp, SyncId sync);
  void arrive(const Event& event, Generation& generation) const;
  void pass(std::uint32_t warp, const Generation& generation);

  // These note a race unless each of `earlier` is sure to come before the event, or before the generation is full.
  void expect_before(const Generation& earlier, const Event& later);
  void expect_before(const Generation& earlier, const Generation& later);

  // The first and the latest for each pair of syncs.
  const std::vector<Race>& races() const { return races_; }

 private:
  std::uint32_t time_of(std::uint32_t warp) const { return clocks_[warp][warp]; }
  void compare(const Generation& earlier, const std::vector<std::uint32_t>& clock, const Event& later);

  std::vector<std::vector<std::uint32_t>> clocks_;
  std::optional<Event> held_;
  std::vector<Race> races_;
};

}  // namespace whyhang::barrier
