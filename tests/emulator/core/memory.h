#pragma once

#include <cstddef>
#include <optional>

#include "core/stream.h"

namespace emulator {

enum class MemoryKind { kDevice, kPinnedHost, kRegisteredHost };

struct Allocation {
  void* start = nullptr;
  size_t bytes = 0;
  MemoryKind kind = MemoryKind::kDevice;
  int device = 0;
};

// Zeroed pages of their own, for the current device. Null when they do not fit.
void* allocate(size_t bytes, MemoryKind kind);
// False if the range starts inside known memory.
bool register_host_memory(void* start, size_t bytes);
// False unless an allocation of that kind starts there.
bool release(void* start, MemoryKind kind);

// Empty for pageable host memory.
std::optional<Allocation> find_allocation(const void* address);
size_t free_device_bytes(int device);

// Copies in stream order. As in CUDA, a pageable source is read at once and a pageable target makes the caller wait.
void enqueue_copy(Stream& stream, void* target, const void* source, size_t bytes);

}  // namespace emulator
