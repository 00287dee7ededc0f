// A context is the device whose primary context it is.

#include <cuda.h>

#include "core/completion.h"
#include "driver/calls.h"

using namespace emulator;

CUresult cuDevicePrimaryCtxGetState(CUdevice index, unsigned* flags, int* active) {
  if (const CUresult error = check_device(index)) return error;
  *flags = 0;
  *active = device(index).context_is_active();
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice index) {
  if (const CUresult error = check_device(index)) return error;
  ++device(index).retained;
  *context = context_of(device(index));
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice index) {
  if (const CUresult error = check_device(index)) return error;
  if (device(index).retained == 0) return CUDA_ERROR_INVALID_CONTEXT;
  --device(index).retained;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  if (const CUresult error = check_initialized()) return error;
  *context = current_context() ? context_of(*current_context()) : nullptr;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  if (const CUresult error = check_initialized()) return error;
  pop_context();
  return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (const CUresult error = check_initialized()) return error;
  if (!context) return CUDA_ERROR_INVALID_VALUE;
  push_context(*reinterpret_cast<Device*>(context));
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (const CUresult error = check_initialized()) return error;
  Device* popped = pop_context();
  if (!popped) return CUDA_ERROR_INVALID_CONTEXT;
  if (context) *context = context_of(*popped);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* index) {
  if (const CUresult error = check_context()) return error;
  *index = current_context()->index();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  if (const CUresult error = check_initialized()) return error;
  const Device* owner = context ? reinterpret_cast<Device*>(context) : current_context();
  if (!owner) return CUDA_ERROR_INVALID_CONTEXT;
  *id = 1 + owner->index() + (owner->resets * device_count());
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  if (const CUresult error = check_context()) return error;
  return as_result(synchronize(*current_context()));
}
