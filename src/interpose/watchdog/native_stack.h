// The native stack of another thread, which it reads itself in a signal handler. The signal can make a system call fail
// with EINTR, and wrong unwind tables can crash the reading, so this is done only when someone asks.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

namespace whyhang::interpose {

struct NativeFrame {
  std::string object;
  std::uint64_t address;  // as that file counts them
};

// Innermost first. Empty if the thread does not answer in time, or if no signal is free.
std::vector<NativeFrame> read_native_stack(pid_t thread);

}  // namespace whyhang::interpose
