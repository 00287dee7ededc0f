#pragma once

#include <cstddef>

namespace emulator {

// Whether Linux would let a driver pin the range for good. It must be mapped and writable, and no part may be a shared
// mapping of a file on disk, since writes by a device would escape the tracking of dirty pages.
bool can_be_pinned(const void* start, size_t bytes);

}  // namespace emulator
