// What the kernel says that a blocked thread waits for.
#pragma once

#include <cstdint>

#include "inspect/system_calls.h"

namespace whyhang::interpose {

using inspect::SystemWait;

// In a child, only the system call is known.
SystemWait find_system_wait(std::uint32_t process, std::uint32_t thread);
// For a pipe. It looks through the machine's processes, and remembers the answer for a while.
void find_other_end(SystemWait& wait);
// Whether data has come or gone lately on one of its TCP connections.
bool has_traffic(const SystemWait& wait, std::uint64_t within_ns);

}  // namespace whyhang::interpose
