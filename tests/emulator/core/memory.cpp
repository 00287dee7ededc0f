#include "core/memory.h"

#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "core/capture.h"
#include "core/context.h"
#include "core/pinning.h"
#include "core/switches.h"

namespace emulator {
namespace {

struct Allocations {
  std::mutex mutex;
  std::map<const void*, Allocation> by_start;
  uint64_t made = 0;
};

Allocations& allocations() {
  static auto* const all = new Allocations;
  return *all;
}

void remember(Allocation allocation) {
  std::lock_guard lock(allocations().mutex);
  allocation.serial = ++allocations().made;
  allocations().by_start[allocation.start] = allocation;
}

bool overlaps_known_memory(const std::byte* start, size_t bytes) {
  if (find_allocation(start)) return true;
  std::lock_guard lock(allocations().mutex);
  return allocations().by_start.lower_bound(start) != allocations().by_start.lower_bound(start + bytes);
}

std::byte* map_pages(size_t bytes, int protection) {
  void* start = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start == MAP_FAILED ? nullptr : static_cast<std::byte*>(start);
}

}  // namespace

cudaError_t allocate(void** start, size_t bytes, MemoryKind kind, bool mapped) {
  const int owner = current_device().index();
  if (const cudaError_t error = check_unsafe_call()) return error;
  *start = nullptr;
  if (bytes == 0) return cudaSuccess;
  const bool on_device = kind == MemoryKind::kDevice;
  if (on_device && bytes > free_device_bytes(owner)) return cudaErrorMemoryAllocation;
  std::byte* backing = map_pages(bytes, PROT_READ | PROT_WRITE);
  if (!backing) return cudaErrorMemoryAllocation;
  std::byte* visible = on_device && switches::kGuardDeviceMemory.is_on() ? map_pages(bytes, PROT_NONE) : backing;
  if (!visible) {
    munmap(backing, bytes);
    return cudaErrorMemoryAllocation;
  }
  remember({visible, bytes, kind, owner, backing, mapped ? visible : nullptr});
  *start = visible;
  return cudaSuccess;
}

cudaError_t register_host_memory(void* start, size_t bytes, bool mapped) {
  const int owner = current_device().index();
  auto* first = static_cast<std::byte*>(start);
  if (const cudaError_t error = check_unsafe_call()) return error;
  if (switches::kRefuseHostRegister.is_on()) return cudaErrorNotSupported;
  if (bytes == 0 || !can_be_pinned(start, bytes)) return cudaErrorInvalidValue;
  if (overlaps_known_memory(first, bytes)) return cudaErrorHostMemoryAlreadyRegistered;
  std::byte* view = mapped ? map_pages(bytes, PROT_NONE) : nullptr;
  if (mapped && !view) return cudaErrorMemoryAllocation;
  if (view) remember({view, bytes, MemoryKind::kViewOfRegisteredHost, owner, first, view});
  remember({first, bytes, MemoryKind::kRegisteredHost, owner, first, view});
  return cudaSuccess;
}

cudaError_t release(void* start, MemoryKind kind) {
  if (const cudaError_t error = check_unsafe_call()) return error;
  const bool registered = kind == MemoryKind::kRegisteredHost;
  const auto found = find_allocation(start);
  if (!found || found->start != start || found->kind != kind) {
    return registered ? cudaErrorHostMemoryNotRegistered : cudaErrorInvalidValue;
  }
  device(found->device).synchronize();  // CUDA's frees wait too, which makes them a place to hang.
  std::lock_guard lock(allocations().mutex);
  allocations().by_start.erase(start);
  if (found->device_start && found->device_start != found->backing) {
    allocations().by_start.erase(found->device_start);
    munmap(found->device_start, found->bytes);
  }
  if (!registered) munmap(found->backing, found->bytes);
  return cudaSuccess;
}

std::optional<Allocation> find_allocation(const void* address) {
  std::lock_guard lock(allocations().mutex);
  const auto after = allocations().by_start.upper_bound(address);
  if (after == allocations().by_start.begin()) return std::nullopt;
  const Allocation& allocation = std::prev(after)->second;
  if (allocation.offset_of(address) >= allocation.bytes) return std::nullopt;
  return allocation;
}

void visit_allocations(const std::function<void(const Allocation&)>& visit) {
  std::lock_guard lock(allocations().mutex);
  for (const auto& [start, allocation] : allocations().by_start) visit(allocation);
}

size_t free_device_bytes(int device) {
  size_t free = kDeviceMemoryBytes;
  visit_allocations([&](const Allocation& allocation) {
    if (allocation.kind == MemoryKind::kDevice && allocation.device == device) free -= allocation.bytes;
  });
  return free;
}

void* device_pointer_of(const void* host_address) {
  const auto found = find_allocation(host_address);
  if (!found || found->kind == MemoryKind::kDevice || !found->device_start) return nullptr;
  return found->device_start + found->offset_of(host_address);
}

bool is_device_range(const void* address, size_t bytes) {
  const auto found = find_allocation(address);
  return found && found->device_start == found->start && found->offset_of(address) + bytes <= found->bytes;
}

std::byte* backing_of(const void* address) {
  const auto found = find_allocation(address);
  return found ? found->backing + found->offset_of(address) : static_cast<std::byte*>(const_cast<void*>(address));
}

cudaError_t submit_copy(Stream& stream, void* target, const void* source, size_t bytes) {
  if (bytes == 0) return cudaSuccess;
  std::byte* to = backing_of(target);
  const std::byte* from = backing_of(source);
  const Work copy = [=] { std::memmove(to, from, bytes); };
  if (capture_point(stream).capture) return submit_work(stream, copy);
  if (!find_allocation(target)) return submit(stream, [&](Stream& now) { now.enqueue(copy).wait(); });
  if (find_allocation(source)) return submit_work(stream, copy);
  return submit(stream, [&](Stream& now) {
    now.enqueue([=, staged = std::vector(from, from + bytes)] { std::memcpy(to, staged.data(), bytes); });
  });
}

}  // namespace emulator
