// What /proc says of this process and its descendants. For the heartbeat's own thread.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace whyhang::interpose {

// "/proc/4112/stat"
std::string path_in_proc(std::uint32_t task, std::string_view name);
// Empty if it cannot be read.
std::string read_from_proc(const std::string& path, std::size_t max_bytes = 1024);

std::string name_of_task(std::uint32_t task);
std::vector<std::uint32_t> list_own_threads();
std::vector<std::uint32_t> list_descendants();
// With that of the children which it has reaped.
std::uint64_t processor_ns_of_process(std::uint32_t process);
std::uint64_t bytes_moved_by(const std::string& path_of_io);

// The one other process that has this target open, for reading or else for writing. Failing that, this one or zero.
std::uint32_t find_opener_of(const std::string& target, bool for_reading);

}  // namespace whyhang::interpose
