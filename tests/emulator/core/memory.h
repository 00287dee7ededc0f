#pragma once

#include <driver_types.h>

#include <cstddef>
#include <optional>

#include "core/stream.h"

namespace emulator {

// Devices know registered host memory by another address, its view, as CUDA allows them to.
enum class MemoryKind { kDevice, kPinnedHost, kRegisteredHost, kViewOfRegisteredHost };

struct Allocation {
  std::byte* start = nullptr;
  size_t bytes = 0;
  MemoryKind kind = MemoryKind::kDevice;
  int device = 0;
  std::byte* backing = nullptr;       // Where the bytes really are.
  std::byte* device_start = nullptr;  // Null for host memory that is not mapped for devices.
  uint64_t serial = 0;                // Unlike its address, this is never used again.

  size_t offset_of(const void* address) const { return static_cast<const std::byte*>(address) - start; }
};

// Zeroed pages of their own, for the current device.
cudaError_t allocate(void** start, size_t bytes, MemoryKind kind, bool mapped = true);
cudaError_t register_host_memory(void* start, size_t bytes, bool mapped);
// Fails unless an allocation of that kind starts there.
cudaError_t release(void* start, MemoryKind kind);

// Empty for pageable host memory.
std::optional<Allocation> find_allocation(const void* address);
// None is freed meanwhile.
void visit_allocations(const std::function<void(const Allocation&)>& visit);
size_t free_device_bytes(int device);
// Null unless the address is in mapped host memory.
void* device_pointer_of(const void* host_address);
// Whether a device can use the whole range by this address.
bool is_device_range(const void* address, size_t bytes);
// The emulator reads and writes through this: the address that the application holds may be guarded.
std::byte* backing_of(const void* address);

// Copies in stream order. As in CUDA, a pageable source is read at once and a pageable target makes the caller wait.
cudaError_t submit_copy(Stream& stream, void* target, const void* source, size_t bytes);

}  // namespace emulator
