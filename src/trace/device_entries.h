// Table entries about the device.
//
// A *lane* is a counter that one stream advances. For the calls of one communicator on that stream, launch n writes
// 2n - 1 before itself and 2n after. For kernels, launch n writes n after itself.
#pragma once

#include <array>
#include <cstdint>

#include "trace/format.h"

namespace whyhang::trace {

// Counters wrap.
constexpr bool is_at_least(std::uint32_t value, std::uint32_t wanted) {
  return static_cast<std::int32_t>(value - wanted) >= 0;
}

enum class LaneState : std::uint8_t {
  unknown,
  following,
  frozen,  // as it was when its communicator was aborted
  lost,    // markers were turned off; `progress` was reached, and perhaps more
};

struct LaneEntry {
  static constexpr EntryKind kKind = EntryKind::lane;
  std::uint64_t changed_ns;  // of `progress`, to within a heartbeat
  std::uint64_t stream;
  Ref communicator;
  Ref launches;            // instead, for a lane of kernels: launch n is element n % size
  std::uint32_t progress;  // the latest value that the device has written
  std::uint32_t marked;    // the latest that was put on the stream
  std::uint32_t skipped;   // the latest that was not, or an older value
  LaneState state;

  // Whether the device is known to be short of the next value, rather than just not seen to be past it.
  bool is_short_of_next() const {
    return state != LaneState::lost && is_at_least(marked, progress + 1) && is_at_least(progress, skipped);
  }
};

struct KernelEntry {
  static constexpr EntryKind kKind = EntryKind::kernel;
  Ref name;  // mangled
  Ref code;  // text: its cubin's path, from the trace folder
};

inline constexpr std::size_t kMostKernelArguments = 16;

struct LaunchEntry {
  static constexpr EntryKind kKind = EntryKind::launches;
  std::uint64_t time_ns;
  std::array<std::uint64_t, kMostKernelArguments> arguments;
  std::array<std::uint8_t, kMostKernelArguments> argument_bytes;  // zero for one that is no scalar or pointer
  std::array<std::uint32_t, 3> grid;
  std::array<std::uint32_t, 3> block;
  std::uint32_t shared_bytes;
  std::uint32_t argument_count;
  Ref kernel;
  Ref site;
  std::uint32_t number;  // on its lane, from one; stored last
};

static_assert(sizeof(LaneEntry) == 40 && sizeof(KernelEntry) == 8 && sizeof(LaunchEntry) == 200);

}  // namespace whyhang::trace
