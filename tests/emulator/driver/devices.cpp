// The driver itself and its devices.

#include <cuda.h>

#include <cstdio>
#include <string>

#include "core/error_texts.h"
#include "core/switches.h"
#include "core/unsupported.h"
#include "driver/calls.h"

using namespace emulator;

namespace {

std::optional<int> attribute(CUdevice_attribute which) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR: return switches::kStreamWrites.text() != "unsupported";
    case CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_MEM_OPS_V1:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED:
#if CUDA_VERSION >= 12030
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
#endif
    case CU_DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES: return 0;
    default: return device_attribute(static_cast<cudaDeviceAttr>(which));
  }
}

CUresult describe(CUresult error, const char* ErrorText::* field, const char** text) {
  const ErrorText* found = text_of_error(error);
  *text = found ? found->*field : nullptr;
  return found ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

CUresult cuInit(unsigned flags) {
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  if (device_count() == 0) return CUDA_ERROR_NO_DEVICE;
  initialize_driver();
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  if (!version) return CUDA_ERROR_INVALID_VALUE;
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** text) { return describe(error, &ErrorText::driver_name, text); }
CUresult cuGetErrorString(CUresult error, const char** text) { return describe(error, &ErrorText::description, text); }

CUresult cuDeviceGetCount(int* count) {
  if (const CUresult error = check_initialized()) return error;
  *count = device_count();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* handle, int index) {
  if (const CUresult error = check_device(index)) return error;
  *handle = index;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice index) {
  if (const CUresult error = check_device(index)) return error;
  if (!name || size <= 0) return CUDA_ERROR_INVALID_VALUE;
  std::snprintf(name, size, "%s", kDeviceName);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice index) {
  if (const CUresult error = check_device(index)) return error;
  *uuid = {{static_cast<char>(index + 1)}};
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice index) {
  if (const CUresult error = check_device(index)) return error;
  const auto known = attribute(which);
  if (!known) {
    report_unsupported(("device attribute " + std::to_string(which)).c_str());
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  *value = *known;
  return CUDA_SUCCESS;
}
