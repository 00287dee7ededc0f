// A product is a kernel like any other: it takes its place in the stream and computes nothing.

#include <cublas_v2.h>

#include "core/launch.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
  cublasMath_t math_mode = CUBLAS_DEFAULT_MATH;
  cublasPointerMode_t pointer_mode = CUBLAS_POINTER_MODE_HOST;
};

namespace {

cublasStatus_t launch(cublasHandle_t handle, const char* name) {
  const bool launched = emulator::launch_library_kernel(name, handle->stream) == cudaSuccess;
  return launched ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

template <typename T>
cublasStatus_t assign(T& target, T value) {
  target = value;
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) { return assign(*handle, new cublasContext); }

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) { return assign(handle->stream, stream); }
cublasStatus_t cublasSetWorkspace(cublasHandle_t, void*, size_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) { return assign(handle->math_mode, mode); }
cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* mode) { return assign(*mode, handle->math_mode); }

cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
  return assign(handle->pointer_mode, mode);
}

cublasStatus_t cublasGetPointerMode(cublasHandle_t handle, cublasPointerMode_t* mode) {
  return assign(*mode, handle->pointer_mode);
}

cublasStatus_t cublasSdot(cublasHandle_t handle, int, const float*, int, const float*, int, float*) {
  return launch(handle, __func__);
}

cublasStatus_t cublasSgemv(cublasHandle_t handle, cublasOperation_t, int, int, const float*, const float*, int,
                           const float*, int, const float*, float*, int) {
  return launch(handle, __func__);
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int, int, int, const float*,
                           const float*, int, const float*, int, const float*, float*, int) {
  return launch(handle, __func__);
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int, int, int,
                                         const float*, const float*, int, long long, const float*, int, long long,
                                         const float*, float*, int, long long, int) {
  return launch(handle, __func__);
}

cublasStatus_t cublasSgemmEx(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int, int, int, const float*,
                             const void*, cudaDataType, int, const void*, cudaDataType, int, const float*, void*,
                             cudaDataType, int) {
  return launch(handle, __func__);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int, int, int, const void*,
                            const void*, cudaDataType, int, const void*, cudaDataType, int, const void*, void*,
                            cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t) {
  return launch(handle, __func__);
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int, int, int,
                                          const void*, const void*, cudaDataType, int, long long, const void*,
                                          cudaDataType, int, long long, const void*, void*, cudaDataType, int,
                                          long long, int, cublasComputeType_t, cublasGemmAlgo_t) {
  return launch(handle, __func__);
}
