// Tells a process that is at work between its calls from one that only waits or polls.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>

#include "interpose/watchdog/system_waits.h"
#include "trace/host_entries.h"

namespace whyhang::interpose {

// A thread that runs the user's code, communicates, or is the main one.
struct ThreadAtLook {
  std::uint32_t id;
  std::uint64_t place;  // a key of its stack
  SystemWait wait;
};

// For the heartbeat's own thread, and one stretch without calls.
class ActivityMeter {
 public:
  void look(std::span<const ThreadAtLook> threads, std::span<const std::uint32_t> descendants, std::uint64_t now);

  // As of the latest look: see trace::ActivityEntry.
  std::uint64_t still_ns() const { return looked_ns_ - still_since_ns_; }
  std::uint64_t idle_ns() const { return looked_ns_ - idle_since_ns_; }
  bool is_busy(std::uint32_t task) const;

 private:
  struct Task {
    std::uint64_t processor_ns = 0;
    std::uint64_t bytes = 0;
    std::uint64_t recent_ns = 0;
    std::uint64_t recent_bytes = 0;
    bool is_ignored = false;
    Blocking blocking{};
  };

  Task measure(std::uint32_t id, bool is_thread) const;
  bool is_getting_on(const ThreadAtLook& thread, Task& task);

  std::map<std::uint32_t, Task> tasks_;
  std::set<std::uint64_t> places_;
  std::uint64_t looked_ns_ = 0;
  std::uint64_t interval_ns_ = 0;
  std::uint64_t still_since_ns_ = 0;
  std::uint64_t idle_since_ns_ = 0;
};

std::uint64_t processor_ns_of_thread(std::uint32_t thread);

}  // namespace whyhang::interpose
