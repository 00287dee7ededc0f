#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "interpose/os/clock.h"
#include "trace/atomic.h"

namespace whyhang::interpose {

// A flag that threads can sleep on, even in a signal handler. Zero is closed, so a ForkLocal can hold one.
class Latch {
 public:
  void open() {
    trace::store(word_, 1);
    syscall(SYS_futex, &word_, FUTEX_WAKE_PRIVATE, INT32_MAX);
  }
  void close() { trace::store(word_, 0); }
  bool is_open() const { return trace::load(word_) != 0; }

  // Whether it is open by then.
  bool wait_for(std::uint64_t duration_ns) {
    const std::uint64_t deadline = now_ns() + duration_ns;
    for (std::uint64_t now = 0; !is_open() && (now = now_ns()) < deadline;) {
      const timespec left{static_cast<time_t>((deadline - now) / kSecondNs),
                          static_cast<long>((deadline - now) % kSecondNs)};
      syscall(SYS_futex, &word_, FUTEX_WAIT_PRIVATE, 0, &left);
    }
    return is_open();
  }
  void wait() {
    while (!is_open()) syscall(SYS_futex, &word_, FUTEX_WAIT_PRIVATE, 0, nullptr);
  }

 private:
  std::uint32_t word_;
};

}  // namespace whyhang::interpose
