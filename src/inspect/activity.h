// Tells a process that is at work between its calls from one that only waits or polls.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>

#include "inspect/system_calls.h"
#include "trace/host_entries.h"

namespace whyhang::inspect {

// A thread that runs the user's code, communicates, or is the main one.
struct ThreadAtLook {
  std::uint32_t id;
  std::uint64_t place;  // a key of its stack
  SystemWait wait;
};

// Where the counters of threads and child processes come from.
class TaskCounters {
 public:
  virtual ~TaskCounters() = default;

  virtual std::string name_of_thread(std::uint32_t thread) const = 0;
  virtual std::uint64_t processor_ns(std::uint32_t task, bool is_thread) const = 0;
  virtual std::uint64_t bytes_moved(std::uint32_t task, bool is_thread) const = 0;
  // For a thread that has run since the last look.
  virtual bool has_traffic(const SystemWait& wait, std::uint64_t within_ns) const = 0;
};

struct Tasks {
  std::uint32_t process;
  std::span<const std::uint32_t> threads;
  std::span<const std::uint32_t> descendants;
  const TaskCounters& counters;
};

// For one stretch without calls.
class ActivityMeter {
 public:
  void look(std::span<const ThreadAtLook> threads, const Tasks& tasks, std::uint64_t now);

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

  Task measure(const Tasks& tasks, std::uint32_t id, bool is_thread) const;
  bool is_getting_on(const ThreadAtLook& thread, Task& task, const TaskCounters& counters);

  std::map<std::uint32_t, Task> tasks_;
  std::set<std::uint64_t> places_;
  std::uint64_t looked_ns_ = 0;
  std::uint64_t interval_ns_ = 0;
  std::uint64_t still_since_ns_ = 0;
  std::uint64_t idle_since_ns_ = 0;
};

}  // namespace whyhang::inspect
