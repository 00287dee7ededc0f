#pragma once

#include <sched.h>

#include "trace/atomic.h"

namespace whyhang::interpose {

// For short sections among the job's own threads. Zero is unlocked, so a ForkLocal can hold one.
class SpinLock {
 public:
  void lock() {
    for (bool held = false; !trace::compare_exchange(held_, held, true); held = false) sched_yield();
  }
  void unlock() { trace::store(held_, false); }

 private:
  bool held_;
};

}  // namespace whyhang::interpose
