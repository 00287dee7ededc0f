#pragma once

#include <driver_types.h>

namespace emulator {

// Returns `result`, and keeps it for cudaGetLastError if it is a failure.
cudaError_t report(cudaError_t result);

}  // namespace emulator
