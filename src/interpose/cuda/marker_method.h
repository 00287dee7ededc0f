// How a stream tells the CPU where it is: by writing a word of host memory, or failing that through events that a
// thread polls. Either way the value ends up in one word for each timeline.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "interpose/cuda/driver.h"

namespace whyhang::interpose::cuda {

inline constexpr std::size_t kMaxTimelines = 8192;  // two for each communicator that a trace can hold

enum class MarkerMethod : std::uint8_t { undecided, testing, stream_writes, events, off };

MarkerMethod marker_method();
// Tests each method on a stream of its own and takes the first that works. It does so once, as soon as the calling
// thread has a context.
void choose_marker_method();
// For good: a driver that has failed once is not asked again.
void turn_markers_off(const std::string& reason);

std::span<std::uint32_t, kMaxTimelines> marker_words();
// The address at which the current context sees a timeline's word.
CUresult find_device_address(std::size_t timeline, CUdeviceptr& address);

}  // namespace whyhang::interpose::cuda
