// An mbarrier, as the PTX manual has it. A phase ends when all its arrivals and all the bytes that it expects have
// come.
#pragma once

#include <utility>

#include "analyzer/barrier/replay/order.h"

namespace whyhang::barrier {

struct Mbarrier {
  std::uint32_t count = 0;
  std::uint32_t pending = 0;
  std::int64_t pending_bytes = 0;
  std::uint64_t phase = 0;
  // A tensor map, which the replay cannot read, says how large a copy is. It is taken to bring what is expected.
  bool has_copy_of_unknown_size = false;

  Generation current;
  Generation previous;
  Generation before_previous;
  Generation waits;                    // that have seen the previous phase end
  std::vector<std::uint32_t> history;  // the warps, as they arrived or passed

  bool is_full() const { return pending == 0 && pending_bytes == 0 && !has_copy_of_unknown_size; }
  bool may_be_full() const { return pending == 0 && has_copy_of_unknown_size; }
  bool is_over(std::uint64_t parity) const { return ((parity ^ phase) & 1U) != 0; }

  void contribute(Order& order, const Event& event) {
    order.expect_before(previous, event);
    order.arrive(event, current);
    remember(event);
  }

  // A parity tells only neighbouring phases apart, so a wait must come neither two phases early nor a phase late.
  void pass(Order& order, const Event& event) {
    order.expect_before(before_previous, event);
    order.pass(event.warp, previous);
    waits.add(event);
    remember(event);
  }

  void end_phase(Order& order) {
    order.expect_before(waits, current);
    waits = {};
    before_previous = std::exchange(previous, std::exchange(current, {}));
    pending = count;
    pending_bytes = 0;
    has_copy_of_unknown_size = false;
    ++phase;
  }

  void remember(const Event& event) {
    if (history.empty() || history.back() != event.warp) history.push_back(event.warp);
  }
};

}  // namespace whyhang::barrier
