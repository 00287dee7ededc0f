// What the driver's entry points check before they act.

#pragma once

#include <cuda.h>

#include "core/context.h"

namespace emulator {

// The errors that the emulator returns have the same numbers in both APIs.
template <typename Error>
CUresult as_result(Error error) {
  return static_cast<CUresult>(error);
}

inline CUcontext context_of(Device& owner) { return reinterpret_cast<CUcontext>(&owner); }

inline CUresult check_initialized() { return driver_is_initialized() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED; }

inline CUresult check_device(CUdevice index) {
  if (const CUresult error = check_initialized()) return error;
  return is_device(index) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

// For the calls whose documentation lists CUDA_ERROR_INVALID_CONTEXT.
inline CUresult check_context() {
  if (const CUresult error = check_initialized()) return error;
  return current_context() && current_context()->context_is_active() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

// Unlike the runtime, the driver never makes a context current, and a default stream means nothing without one.
template <typename Action>
CUresult with_stream(CUstream handle, Action action) {
  if (!is_default_handle(handle)) return as_result(action(*reinterpret_cast<Stream*>(handle)));
  if (const CUresult error = check_context()) return error;
  return as_result(action(stream_of(handle)));
}

}  // namespace emulator
