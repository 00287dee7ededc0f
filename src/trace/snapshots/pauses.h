// Many healthy jobs make no call for seconds at a time. So a pause counts as a stall only once it is well beyond the
// process's usual ones. A length is usual if four pauses have reached it within two minutes.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace whyhang::trace {

class UsualPauses {
 public:
  // For a pause that has just ended.
  void add(std::uint64_t pause_ns, std::uint64_t now_ns) {
    if (now_ns - window_began_ns_ >= kWindowNs) {
      usual_before_ns_ = now_ns - window_began_ns_ < 2 * kWindowNs ? std::ranges::min(longest_ns_) : 0;
      longest_ns_ = {};
      window_began_ns_ = now_ns;
    }
    std::uint64_t& shortest = *std::ranges::min_element(longest_ns_);
    shortest = std::max(shortest, pause_ns);
  }

  std::uint64_t stall_after_ns() const {
    const std::uint64_t usual = std::max(usual_before_ns_, std::ranges::min(longest_ns_));
    return std::clamp(2 * usual, kShortestStallNs, kLongestUsualPauseNs);
  }

  static constexpr std::uint64_t kShortestStallNs = 500'000'000;
  static constexpr std::uint64_t kLongestUsualPauseNs = 30'000'000'000;

 private:
  static constexpr std::uint64_t kWindowNs = 120'000'000'000;

  std::array<std::uint64_t, 4> longest_ns_{};
  std::uint64_t usual_before_ns_ = 0;
  std::uint64_t window_began_ns_ = 0;
};

}  // namespace whyhang::trace
