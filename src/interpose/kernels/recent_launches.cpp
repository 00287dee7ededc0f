#include <algorithm>
#include <cstring>
#include <vector>

#include "interpose/kernels/launch.h"
#include "interpose/os/fork_local.h"

namespace whyhang::interpose {
namespace {

// A CPU gets about a thousand launches ahead of its GPU. The tables have room for that on the first few streams.
constexpr std::uint32_t kBusyStreams = 8;
constexpr std::size_t kLaunchesOfABusyStream = 1024;
constexpr std::size_t kLaunchesOfOtherStreams = 256;

ForkLocal<std::uint32_t> streams_of_kernels;

}  // namespace

bool RecentLaunches::open(trace::Writer& writer, trace::TimelineEntry& timeline) {
  if (trace::load(count_) != 0) return true;
  const std::uint32_t earlier = trace::fetch_add(*streams_of_kernels, 1);
  if (earlier >= kMaxStreamsOfKernels) return false;
  const std::vector<trace::LaunchEntry> empty(earlier < kBusyStreams ? kLaunchesOfABusyStream
                                                                     : kLaunchesOfOtherStreams);
  const std::span entries = writer.add_array<trace::LaunchEntry>(empty);
  trace::store(timeline.launches, writer.ref_of(entries.data()));
  first_ = entries.data();
  trace::store(count_, entries.size());
  return true;
}

void RecentLaunches::keep(const Launch& launch, std::uint32_t number, std::uint32_t progress, trace::Ref alike) const {
  if (count_ == 0) return;
  // When the CPU is far ahead, the oldest unfinished launch matters more than the newest.
  trace::LaunchEntry& entry = first_[number % count_];
  if (entry.number != 0 && !trace::is_at_least(progress, entry.number)) return;
  trace::store(entry.number, 0);
  entry = {.time_ns = launch.time_ns,
           .grid = launch.grid,
           .block = launch.block,
           .shared_bytes = launch.shared_bytes,
           .argument_count = static_cast<std::uint32_t>(std::min(launch.arguments.size(), trace::kMaxKernelArguments)),
           .kernel = launch.kernel,
           .site = launch.site,
           .alike = alike,
           .behind = launch.behind,
           .is_behind_complete = launch.is_behind_complete,
           .records_begun = launch.records_begun};
  for (std::size_t index = 0; index < entry.argument_count; ++index) {
    const std::string_view value = launch.arguments[index];
    if (value.empty() || value.size() > sizeof(std::uint64_t)) continue;
    entry.argument_bytes[index] = static_cast<std::uint8_t>(value.size());
    std::memcpy(&entry.arguments[index], value.data(), value.size());
  }
  trace::store(entry.number, number);
}

}  // namespace whyhang::interpose
