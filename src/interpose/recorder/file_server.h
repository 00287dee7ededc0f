// A call to a file server that is down blocks for good. So the job's threads leave such calls to another thread, and
// wait for it only so long.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "interpose/os/clock.h"

namespace whyhang::interpose {

inline constexpr std::uint64_t kLongestWaitForFilesNs = 5 * kSecondNs;

// It runs like the file thread's work, and may outlive its caller, so it must own what it uses.
using FileWork = std::function<int()>;

// The work's result, or none if it has not ended in time. Both throw std::runtime_error.
std::optional<int> run_with_time_limit(FileWork work);
// Does not even begin while earlier work is overdue.
std::optional<int> run_in_trace_folder(FileWork work);

bool is_trace_folder_overdue();

}  // namespace whyhang::interpose
