#pragma once

#include <string_view>

#include "core/stream.h"

namespace emulator {

// What a kernel does, known by its mangled name. PyTorch's fill of a dense tensor and its sleep run, as do the kernels
// of `whyhang selftest`. The one that a switch names never ends, and every other does nothing. Null if it would do
// nothing while results are required.
Work work_of_kernel(std::string_view name, void** arguments);

// While on, a kernel that would do nothing is refused by name instead of leaving wrong numbers behind.
void require_kernel_results(bool required);

}  // namespace emulator
