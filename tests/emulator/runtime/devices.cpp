#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdio>
#include <string>

#include "core/completion.h"
#include "core/context.h"
#include "core/unsupported.h"
#include "runtime/errors.h"

using namespace emulator;

namespace {

int attribute(cudaDeviceAttr which) { return device_attribute(which).value(); }

}  // namespace

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = device_count();
  if (*count > 0) initialize_driver();
  return report(*count > 0 ? cudaSuccess : cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int* index) {
  *index = current_context() ? current_context()->index() : 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int index) {
  if (!is_device(index)) return report(cudaErrorInvalidDevice);
  set_current_device(index);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() { return report(synchronize(current_device())); }

// It destroys the driver's events, and nothing else yet.
cudaError_t cudaDeviceReset() {
  const cudaError_t result = cudaDeviceSynchronize();
  ++current_device().resets;
  return result;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int index) {
  if (!is_device(index)) return report(cudaErrorInvalidDevice);
  const auto known = device_attribute(which);
  if (!known) {
    report_unsupported(("device attribute " + std::to_string(which)).c_str());
    return report(cudaErrorNotSupported);
  }
  *value = *known;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int index) {
  if (!is_device(index)) return report(cudaErrorInvalidDevice);
  cudaDeviceProp& out = *properties = {};
  std::snprintf(out.name, sizeof out.name, "%s", kDeviceName);
  out.uuid.bytes[0] = static_cast<char>(index + 1);
  out.pciBusID = kFirstPciBus + index;
  out.totalGlobalMem = kDeviceMemoryBytes;
  out.major = attribute(cudaDevAttrComputeCapabilityMajor);
  out.minor = attribute(cudaDevAttrComputeCapabilityMinor);
  out.multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount);
  out.warpSize = attribute(cudaDevAttrWarpSize);
  out.maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
  out.maxThreadsDim[0] = attribute(cudaDevAttrMaxBlockDimX);
  out.maxThreadsDim[1] = attribute(cudaDevAttrMaxBlockDimY);
  out.maxThreadsDim[2] = attribute(cudaDevAttrMaxBlockDimZ);
  out.maxGridSize[0] = attribute(cudaDevAttrMaxGridDimX);
  out.maxGridSize[1] = attribute(cudaDevAttrMaxGridDimY);
  out.maxGridSize[2] = attribute(cudaDevAttrMaxGridDimZ);
  out.maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
  out.maxBlocksPerMultiProcessor = attribute(cudaDevAttrMaxBlocksPerMultiprocessor);
  out.regsPerBlock = attribute(cudaDevAttrMaxRegistersPerBlock);
  out.regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerMultiprocessor);
  out.sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock);
  out.sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  out.sharedMemPerMultiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  out.unifiedAddressing = attribute(cudaDevAttrUnifiedAddressing);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int index) {
  if (!is_device(index)) return report(cudaErrorInvalidDevice);
  std::snprintf(text, size, "0000:%02x:00.0", kFirstPciBus + index);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetByPCIBusId(int* index, const char* bus_id) {
  *index = device_at_bus(bus_id);
  return report(is_device(*index) ? cudaSuccess : cudaErrorInvalidDevice);
}

cudaError_t cudaDeviceCanAccessPeer(int* can_access, int, int) {
  *can_access = 0;
  return cudaSuccess;
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  *function = nullptr;
  for (const char* suffix : {"_v3", "_v2", ""}) {
    if (driver && !*function) *function = dlsym(driver, (std::string(symbol) + suffix).c_str());
  }
  if (status) *status = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}
#endif
