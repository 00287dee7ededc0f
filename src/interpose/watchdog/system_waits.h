// What the kernel says that a blocked thread waits for.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "trace/host_entries.h"

namespace whyhang::interpose {

enum class Blocking : std::uint8_t {
  none,
  for_a_time,       // a sleep, or a wait for a lock with a timeout
  on_descriptors,   // until one is ready, or a timeout
  without_timeout,  // any other system call
};

struct SystemWait {
  std::uint32_t system_call = 0;  // its number + 1, or zero for a thread that runs
  Blocking blocking{};
  std::vector<int> descriptors;
  trace::Resource resource{};
  std::string name;  // of the resource
  std::uint32_t holder = 0;
};

// In a child, only the system call is known.
SystemWait find_system_wait(std::uint32_t process, std::uint32_t thread);
// For a pipe. It looks through the machine's processes, and remembers the answer for a while.
void find_other_end(SystemWait& wait);
// Whether data has come or gone lately on one of its TCP connections.
bool has_traffic(const SystemWait& wait, std::uint64_t within_ns);

}  // namespace whyhang::interpose
