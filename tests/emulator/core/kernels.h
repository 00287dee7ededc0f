#pragma once

#include <string_view>

#include "core/stream.h"

namespace emulator {

// Queues a kernel, known by its mangled name. PyTorch's fill of a dense tensor runs; every other kernel does nothing.
// False if it would do nothing while results are required.
bool launch_kernel(Stream& stream, std::string_view name, void** arguments);

// While on, a kernel that would do nothing is refused by name instead of leaving wrong numbers behind.
void require_kernel_results(bool required);

}  // namespace emulator
