// A stream's recent launches, so that the oldest unfinished one can be named.
#pragma once

#include "interpose/kernels/launch.h"
#include "trace/device_entries.h"
#include "trace/writer.h"

namespace whyhang::interpose {

inline constexpr std::uint32_t kMaxStreamsOfKernels = 128;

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
