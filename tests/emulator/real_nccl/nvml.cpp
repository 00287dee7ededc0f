// What NCCL asks of NVML: devices that have no links to each other. It does without the functions that are missing.

#include <cstdint>
#include <cstdio>

#include "core/device.h"
#include "real_nccl/proxies.h"

using namespace emulator;

namespace {

enum Result : int { kSuccess = 0, kNotSupported = 3, kNotFound = 6 };

Result find(int index, Device** found) {
  if (!is_device(index)) return kNotFound;
  *found = &device(index);
  return kSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

// NCCL calls this once in each process, as it creates its first communicator.
Result nvmlInit_v2() {
  stand_in_for_nccl_kernels();
  return kSuccess;
}

Result nvmlInit() { return nvmlInit_v2(); }
Result nvmlShutdown() { return kSuccess; }
const char* nvmlErrorString(Result) { return "the emulator does not know"; }

Result nvmlDeviceGetCount_v2(unsigned* count) {
  *count = device_count();
  return kSuccess;
}

Result nvmlDeviceGetHandleByIndex(int index, Device** found) { return find(index, found); }
Result nvmlDeviceGetHandleByPciBusId(const char* bus_id, Device** found) { return find(device_at_bus(bus_id), found); }

Result nvmlDeviceGetIndex(Device* which, unsigned* index) {
  *index = which->index();
  return kSuccess;
}

Result nvmlDeviceGetName(Device*, char* name, unsigned size) {
  std::snprintf(name, size, "%s", kDeviceName);
  return kSuccess;
}

Result nvmlDeviceGetCudaComputeCapability(Device*, int* major, int* minor) {
  *major = device_attribute(cudaDevAttrComputeCapabilityMajor).value();
  *minor = device_attribute(cudaDevAttrComputeCapabilityMinor).value();
  return kSuccess;
}

Result nvmlDeviceGetP2PStatus(Device*, Device*, int, int* status) {
  constexpr int kNoPeerAccess = 5;
  *status = kNoPeerAccess;
  return kSuccess;
}

Result nvmlDeviceGetNvLinkState(Device*, unsigned, int*) { return kNotSupported; }
Result nvmlDeviceGetNvLinkCapability(Device*, unsigned, int, unsigned*) { return kNotSupported; }
Result nvmlDeviceGetFieldValues(Device*, int, void*) { return kNotSupported; }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
