#include "core/memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "core/device.h"

namespace emulator {
namespace {

struct Allocations {
  std::mutex mutex;
  std::map<uintptr_t, Allocation> by_start;
};

Allocations& allocations() {
  static auto* const all = new Allocations;
  return *all;
}

void remember(void* start, size_t bytes, MemoryKind kind) {
  std::lock_guard lock(allocations().mutex);
  allocations().by_start[reinterpret_cast<uintptr_t>(start)] = {start, bytes, kind, current_device().index()};
}

}  // namespace

void* allocate(size_t bytes, MemoryKind kind) {
  current_device().context_active = true;
  if (kind == MemoryKind::kDevice && bytes > free_device_bytes(current_device().index())) return nullptr;
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  remember(start, bytes, kind);
  return start;
}

bool register_host_memory(void* start, size_t bytes) {
  if (find_allocation(start)) return false;
  remember(start, bytes, MemoryKind::kRegisteredHost);
  return true;
}

bool release(void* start, MemoryKind kind) {
  const auto found = find_allocation(start);
  if (!found || found->start != start || found->kind != kind) return false;
  device(found->device).synchronize();  // CUDA's frees wait too, which makes them a place to hang.
  std::lock_guard lock(allocations().mutex);
  allocations().by_start.erase(reinterpret_cast<uintptr_t>(start));
  if (kind != MemoryKind::kRegisteredHost) munmap(start, found->bytes);
  return true;
}

std::optional<Allocation> find_allocation(const void* address) {
  const auto wanted = reinterpret_cast<uintptr_t>(address);
  std::lock_guard lock(allocations().mutex);
  const auto after = allocations().by_start.upper_bound(wanted);
  if (after == allocations().by_start.begin()) return std::nullopt;
  const auto& [start, allocation] = *std::prev(after);
  if (wanted - start >= allocation.bytes) return std::nullopt;
  return allocation;
}

size_t free_device_bytes(int device) {
  size_t free = kDeviceMemoryBytes;
  std::lock_guard lock(allocations().mutex);
  for (const auto& [start, allocation] : allocations().by_start) {
    if (allocation.kind == MemoryKind::kDevice && allocation.device == device) free -= allocation.bytes;
  }
  return free;
}

void enqueue_copy(Stream& stream, void* target, const void* source, size_t bytes) {
  if (bytes == 0) return;
  if (!find_allocation(target)) {
    stream.enqueue([=] { std::memmove(target, source, bytes); }).wait();
  } else if (!find_allocation(source)) {
    const auto* first = static_cast<const std::byte*>(source);
    stream.enqueue([=, staged = std::vector(first, first + bytes)] { std::memcpy(target, staged.data(), bytes); });
  } else {
    stream.enqueue([=] { std::memmove(target, source, bytes); });
  }
}

}  // namespace emulator
