#pragma once

#include <cstdint>
#include <ctime>

namespace whyhang::interpose {

inline constexpr std::uint64_t kSecondNs = 1'000'000'000;

inline std::uint64_t now_ns(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time{};
  clock_gettime(clock, &time);
  return (static_cast<std::uint64_t>(time.tv_sec) * kSecondNs) + time.tv_nsec;
}

}  // namespace whyhang::interpose
