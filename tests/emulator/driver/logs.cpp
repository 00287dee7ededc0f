// PyTorch subscribes to the driver's error log. This driver never writes to it.

#include <cuda.h>

#if CUDA_VERSION >= 12090
CUresult cuLogsRegisterCallback(CUlogsCallback callback, void*, CUlogsCallbackHandle* handle) {
  if (handle) *handle = reinterpret_cast<CUlogsCallbackHandle>(callback);
  return CUDA_SUCCESS;
}

CUresult cuLogsUnregisterCallback(CUlogsCallbackHandle) { return CUDA_SUCCESS; }
#endif
