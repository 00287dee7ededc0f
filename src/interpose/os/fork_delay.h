#pragma once

namespace whyhang::interpose {

// Makes a fork on another thread wait while we hold a lock of the C library's that the child would find held for good.
// Neither side waits for more than a second, so this cannot deadlock.
class ForkDelay {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay();
};

}  // namespace whyhang::interpose
