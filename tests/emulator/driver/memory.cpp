#include "core/memory.h"

#include <cuda.h>

#include "driver/calls.h"

using namespace emulator;

namespace {

CUresult release_at(void* start, MemoryKind kind) {
  if (const CUresult error = check_context()) return error;
  return as_result(release(start, kind));
}

}  // namespace

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  if (const CUresult error = check_context()) return error;
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  void* start = nullptr;
  const cudaError_t result = allocate(&start, bytes, MemoryKind::kDevice);
  *address = reinterpret_cast<CUdeviceptr>(start);
  return as_result(result);
}

CUresult cuMemHostAlloc(void** start, size_t bytes, unsigned flags) {
  if (const CUresult error = check_context()) return error;
  return as_result(allocate(start, bytes, MemoryKind::kPinnedHost, (flags & CU_MEMHOSTALLOC_DEVICEMAP) != 0));
}

CUresult cuMemHostRegister(void* start, size_t bytes, unsigned flags) {
  if (const CUresult error = check_context()) return error;
  return as_result(register_host_memory(start, bytes, (flags & CU_MEMHOSTREGISTER_DEVICEMAP) != 0));
}

CUresult cuMemFree(CUdeviceptr address) { return release_at(reinterpret_cast<void*>(address), MemoryKind::kDevice); }
CUresult cuMemFreeHost(void* start) { return release_at(start, MemoryKind::kPinnedHost); }
CUresult cuMemHostUnregister(void* start) { return release_at(start, MemoryKind::kRegisteredHost); }

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host_address, unsigned flags) {
  if (const CUresult error = check_context()) return error;
  void* found = device_pointer_of(host_address);
  if (!found || flags != 0) return CUDA_ERROR_INVALID_VALUE;
  *address = reinterpret_cast<CUdeviceptr>(found);
  return CUDA_SUCCESS;
}
