// A kernel's launch, whichever runtime makes it, and the two ways in which launches are kept.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "trace/device_entries.h"
#include "trace/format.h"
#include "trace/writer.h"

namespace whyhang::interpose {

inline constexpr std::size_t kMaxArgumentsSeen = 256;

struct Launch {
  std::uint64_t time_ns;
  trace::Ref kernel;
  trace::Ref site;
  trace::Ref device;
  std::uint32_t subgroup_size;
  std::uint64_t stream;
  std::array<std::uint32_t, 3> grid;  // zeros if the program leaves the shape to the runtime
  std::array<std::uint32_t, 3> block;
  std::uint32_t shared_bytes;
  std::span<const std::string_view> arguments;  // the bytes of each, or none where they are not known
  trace::Dependencies behind;                   // as in trace::LaunchEntry
  bool is_behind_complete;
  std::uint32_t records_begun;
};

// The launches whose barriers are to be checked: each once, however often it is repeated.
bool checks_barriers();
// Notes in the trace whether kernels are seen, and what was asked for.
void record_kernel_features(bool works, std::string_view how);

// Returns what trace::LaunchEntry calls `alike`, or none. A repeat takes no lock and allocates nothing.
trace::Ref record_if_distinct(trace::Writer& writer, const Launch& launch);

inline constexpr std::uint32_t kMaxStreamsOfKernels = 128;

// A stream's recent launches, so that the oldest unfinished one can be named.
class RecentLaunches {
 public:
  // Gives the timeline its table on the first call. False if too many streams have one.
  bool open(trace::Writer& writer, trace::TimelineEntry& timeline);
  // `progress` is the number of the latest launch that has finished, and `alike` as in trace::LaunchEntry.
  void keep(const Launch& launch, std::uint32_t number, std::uint32_t progress, trace::Ref alike) const;

 private:
  trace::LaunchEntry* first_ = nullptr;
  std::size_t count_ = 0;
};

}  // namespace whyhang::interpose
