// The driver's devices and contexts. A context is the device whose primary context it is.

#include <cuda.h>

#include "core/device.h"

using namespace emulator;

namespace {

CUcontext context_of(Device& owner) { return reinterpret_cast<CUcontext>(&owner); }

}  // namespace

CUresult cuInit(unsigned) { return device_count() > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_SUCCESS ? "no error" : "error in the emulated driver";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = device_count();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* handle, int index) {
  if (!is_device(index)) return CUDA_ERROR_INVALID_DEVICE;
  *handle = index;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice index, unsigned* flags, int* active) {
  if (!is_device(index)) return CUDA_ERROR_INVALID_DEVICE;
  *flags = 0;
  *active = device(index).context_active;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice index) {
  if (!is_device(index)) return CUDA_ERROR_INVALID_DEVICE;
  device(index).context_active = true;
  *context = context_of(device(index));
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current_device().context_active ? context_of(current_device()) : nullptr;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  if (context) set_current_device(reinterpret_cast<Device*>(context)->index());
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* index) {
  if (!current_device().context_active) return CUDA_ERROR_INVALID_CONTEXT;
  *index = current_device().index();
  return CUDA_SUCCESS;
}
