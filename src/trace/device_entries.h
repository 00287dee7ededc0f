// Table entries about the device.
//
// A *timeline* is a counter that one stream advances. For the calls of one communicator on that stream, launch n writes
// 2n - 1 before itself and 2n after. For kernels, launch n writes n after itself.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "trace/format.h"

namespace whyhang::trace {

// Counters wrap.
constexpr bool is_at_least(std::uint32_t value, std::uint32_t wanted) {
  return static_cast<std::int32_t>(value - wanted) >= 0;
}

enum class TimelineState : std::uint8_t {
  unknown,
  following,
  frozen,  // as it was when its communicator was aborted
  lost,    // markers are off, or cannot be read; `progress` was reached, and perhaps more
};

struct TimelineEntry {
  static constexpr EntryKind kKind = EntryKind::timeline;
  std::uint64_t changed_ns;  // of `progress`, to within a heartbeat
  std::uint64_t stream;
  Ref communicator;
  Ref launches;            // instead, for a timeline of kernels: launch n is element n % size
  std::uint32_t progress;  // the latest value that the device has written
  std::uint32_t marked;    // the latest that was put on the stream
  std::uint32_t skipped;   // the latest that was not, or an older value
  TimelineState state;
  Ref device;  // text: what SYCL calls it; none for CUDA

  // Whether the device is known to be short of the next value, rather than just not seen to be past it.
  bool is_short_of_next() const {
    return state != TimelineState::lost && is_at_least(marked, progress + 1) && is_at_least(progress, skipped);
  }
};

// `timeline` is that of the record's end, if it has one.
inline bool is_unfinished(const Record& record, const TimelineEntry* timeline) {
  return record.progress() == Progress::pending || record.progress() == Progress::failed ||
         (timeline != nullptr && !is_at_least(timeline->progress, record.end.value));
}

// One end of a network connection of NCCL's. Its messages are called steps, and pair first in, first out. So the
// network holds a step up if both ends have been ready for more of them than have been received.
struct ConnectionEntry {
  static constexpr EntryKind kKind = EntryKind::connection;
  std::uint64_t changed_ns;
  std::uint64_t communicator;  // equal on all members, but not CommunicatorEntry::identity
  std::int32_t sender;         // in the communicator
  std::int32_t receiver;
  std::uint32_t steps_ready;     // the GPU has produced them, or has room for them
  std::uint32_t steps_received;  // at the receiver's end
  std::uint8_t channel;
  std::uint8_t is_of_transfers;  // sends and receives have connections of their own
  std::uint8_t is_senders;
  std::uint8_t is_relayed;  // this process sends for another on its host, as under PXN
};

struct KernelEntry {
  static constexpr EntryKind kKind = EntryKind::kernel;
  Ref name;      // mangled
  Ref code;      // text: the path of its cubin or SPIR-V module, from the trace folder
  Ref readable;  // kernel_code
};

// A file that holds a kernel's PTX or SPIR-V.
struct KernelCodeEntry {
  static constexpr EntryKind kKind = EntryKind::kernel_code;
  std::uint64_t modified_unix_time_ns;  // of a library of the job's; zero for a copy in the trace folder
  Ref path;                             // absolute for the former, and from that folder for the latter
};

// Recorded when the job is asked for distinct launches, whether or not it can see any.
inline constexpr std::string_view kBarriersFeature = "barrier capture";

// The first launch of a kernel with one shape and one set of arguments.
struct DistinctLaunchEntry {
  static constexpr EntryKind kKind = EntryKind::distinct_launch;
  std::uint64_t time_ns;  // exactly that of its LaunchEntry
  std::uint64_t stream;
  std::array<std::uint32_t, 3> grid;  // in blocks, with x the fastest
  std::array<std::uint32_t, 3> block;
  std::uint32_t shared_bytes;
  Ref kernel;
  Ref site;
  Ref argument_bytes;  // numbers: the size of each, or zero where its value is not kept
  Ref arguments;       // text: their values, end to end
  Ref device;          // text: a name such as sm_90, or what SYCL calls it
  std::uint32_t subgroup_size;
};

inline constexpr std::size_t kMaxKernelArguments = 16;

struct LaunchEntry {
  static constexpr EntryKind kKind = EntryKind::launches;
  std::uint64_t time_ns;
  std::array<std::uint64_t, kMaxKernelArguments> arguments;
  std::array<std::uint8_t, kMaxKernelArguments> argument_bytes;  // zero for one that is no scalar or pointer
  std::array<std::uint32_t, 3> grid;
  std::array<std::uint32_t, 3> block;
  std::uint32_t shared_bytes;
  std::uint32_t argument_count;
  Ref kernel;
  Ref site;
  std::uint32_t number;  // on its timeline, from one; stored last
  Ref alike;             // a distinct launch that differs at most in addresses, floats and the like
  Dependencies behind;   // the NCCL launches that its stream must pass first
  std::uint8_t is_behind_complete;
  std::uint32_t records_begun;  // the lower half of the header's, for a launch of SYCL
};

static_assert(sizeof(TimelineEntry) == 48 && sizeof(ConnectionEntry) == 40 && sizeof(KernelEntry) == 12 &&
              sizeof(LaunchEntry) == 240 && sizeof(KernelCodeEntry) == 16 && sizeof(DistinctLaunchEntry) == 72);

}  // namespace whyhang::trace
