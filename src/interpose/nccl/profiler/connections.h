// Counts the steps that NCCL's proxies move over each network connection: see trace::ConnectionEntry.
#pragma once

#include <cstdint>
#include <unordered_map>

#include "interpose/nccl/profiler/interface.h"
#include "interpose/os/spin_lock.h"
#include "trace/device_entries.h"

namespace whyhang::interpose::nccl::profiler {

struct Step {
  trace::ConnectionEntry* connection = nullptr;  // null for one that is not counted
  bool is_ready = false;

  void reach(EventState state);
};

// Those that one member's proxy serves.
class Connections {
 public:
  Connections(std::uint64_t identity, int rank) : identity_(identity), rank_(rank) {}

  // A step of this operation that has yet to begin.
  Step find(const Event& operation, bool is_of_transfer);
  void retire();

 private:
  std::uint64_t identity_;
  int rank_;
  SpinLock lock_{};
  std::unordered_map<std::uint64_t, trace::ConnectionEntry*> entries_;
};

}  // namespace whyhang::interpose::nccl::profiler
