#include "core/memory.h"

#include <cuda_runtime_api.h>

#include <cstring>

#include "core/capture.h"
#include "core/completion.h"
#include "core/context.h"
#include "runtime/errors.h"

using namespace emulator;

namespace {

cudaError_t allocate_into(void** start, size_t bytes, MemoryKind kind) { return report(allocate(start, bytes, kind)); }

cudaError_t release_at(void* start, MemoryKind kind) {
  current_device();  // Programs free a null pointer to get a context.
  return start ? report(release(start, kind)) : cudaSuccess;
}

cudaError_t copy(void* target, const void* source, size_t bytes, cudaStream_t stream) {
  return report(submit_copy(stream_of(stream), target, source, bytes));
}

cudaError_t set(void* target, int value, size_t bytes, cudaStream_t stream) {
  return report(submit_work(stream_of(stream), [=, start = backing_of(target)] { std::memset(start, value, bytes); }));
}

}  // namespace

cudaError_t cudaMalloc(void** start, size_t bytes) { return allocate_into(start, bytes, MemoryKind::kDevice); }
cudaError_t cudaFree(void* start) { return release_at(start, MemoryKind::kDevice); }
cudaError_t cudaMallocHost(void** start, size_t bytes) { return allocate_into(start, bytes, MemoryKind::kPinnedHost); }
cudaError_t cudaFreeHost(void* start) { return release_at(start, MemoryKind::kPinnedHost); }
cudaError_t cudaHostUnregister(void* start) { return release_at(start, MemoryKind::kRegisteredHost); }

// NCCL takes a little memory from a pool of its own, and gives it back only as a communicator ends.
cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps*) {
  *pool = reinterpret_cast<cudaMemPool_t>(&current_device());
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
cudaError_t cudaMemPoolDestroy(cudaMemPool_t) { return cudaSuccess; }

cudaError_t cudaMallocFromPoolAsync(void** start, size_t bytes, cudaMemPool_t, cudaStream_t) {
  return allocate_into(start, bytes, MemoryKind::kDevice);
}

cudaError_t cudaHostAlloc(void** start, size_t bytes, unsigned) {
  return allocate_into(start, bytes, MemoryKind::kPinnedHost);
}

cudaError_t cudaHostRegister(void* start, size_t bytes, unsigned) {
  return report(register_host_memory(start, bytes, /*mapped=*/true));
}

cudaError_t cudaHostGetDevicePointer(void** address, void* host_address, unsigned) {
  *address = device_pointer_of(host_address);
  return report(*address ? cudaSuccess : cudaErrorInvalidValue);
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = free_device_bytes(current_device().index());
  *total = kDeviceMemoryBytes;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  *attributes = {.type = cudaMemoryTypeUnregistered, .device = cudaInvalidDeviceId};
  const auto found = find_allocation(address);
  const bool on_device = found && found->kind == MemoryKind::kDevice;
  if (!on_device) attributes->hostPointer = const_cast<void*>(address);
  if (found) {
    attributes->type = on_device ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
    attributes->device = found->device;
    attributes->devicePointer = on_device ? const_cast<void*>(address) : device_pointer_of(address);
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  return copy(target, source, bytes, stream);
}

cudaError_t cudaMemcpyPeerAsync(void* target, int, const void* source, int, size_t bytes, cudaStream_t stream) {
  return copy(target, source, bytes, stream);
}

cudaError_t cudaMemcpy(void* target, const void* source, size_t bytes, cudaMemcpyKind) {
  const cudaError_t error = copy(target, source, bytes, nullptr);
  return error ? error : report(synchronize(stream_of(nullptr)));
}

cudaError_t cudaMemset(void* target, int value, size_t bytes) { return set(target, value, bytes, nullptr); }

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream) {
  return set(target, value, bytes, stream);
}
