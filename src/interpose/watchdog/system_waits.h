// What the kernel says that a blocked thread of this process waits for.
#pragma once

#include <cstdint>

#include "trace/host_entries.h"

namespace whyhang::interpose {

struct SystemWait {
  std::uint32_t system_call = 0;  // its number + 1, or zero for a thread that runs
  trace::FileKind file{};
  std::uint32_t lock_holder = 0;
};

SystemWait find_system_wait(std::uint32_t thread);

}  // namespace whyhang::interpose
