// Questions about kernels, and launches. Handles of kernels come from CUPTI's callbacks or cudaGetFuncBySymbol.

#include <cuda.h>

#include "core/launch.h"
#include "driver/calls.h"

using namespace emulator;

namespace {

Function* function_of(CUfunction handle) { return reinterpret_cast<Function*>(handle); }

}  // namespace

CUresult cuFuncGetModule(CUmodule* module, CUfunction function) {
  if (const CUresult error = check_context()) return error;
  if (!module || !function) return CUDA_ERROR_INVALID_VALUE;
  *module = reinterpret_cast<CUmodule>(function_of(function)->module);
  return *module ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

#if CUDA_VERSION >= 12040
CUresult cuFuncGetName(const char** name, CUfunction function) {
  if (!name || !function) return CUDA_ERROR_INVALID_VALUE;
  *name = function_of(function)->name;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* bytes) {
  if (!function || !offset) return CUDA_ERROR_INVALID_VALUE;
  const auto parameters = function_of(function)->parameters();
  if (!parameters) return CUDA_ERROR_NOT_SUPPORTED;
  if (index >= parameters->size()) return CUDA_ERROR_INVALID_VALUE;
  *offset = (*parameters)[index].offset;
  if (bytes) *bytes = (*parameters)[index].bytes;
  return CUDA_SUCCESS;
}

CUresult cuKernelGetName(const char** name, CUkernel kernel) {
  return cuFuncGetName(name, reinterpret_cast<CUfunction>(kernel));
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t* offset, size_t* bytes) {
  return cuFuncGetParamInfo(reinterpret_cast<CUfunction>(kernel), index, offset, bytes);
}
#endif

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** arguments,
                        void** extra) {
  if (const CUresult error = check_context()) return error;
  return as_result(launch_kernel({Launch::kKernel, function_of(function), dim3(grid_x, grid_y, grid_z),
                                  dim3(block_x, block_y, block_z), shared_bytes, stream, arguments, extra}));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void** extra) {
  if (const CUresult error = check_context()) return error;
  return as_result(launch_kernel({Launch::kKernelEx, function_of(function),
                                  dim3(config->gridDimX, config->gridDimY, config->gridDimZ),
                                  dim3(config->blockDimX, config->blockDimY, config->blockDimZ), config->sharedMemBytes,
                                  config->hStream, arguments, extra, config->attrs, config->numAttrs}));
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  if (const CUresult error = check_context()) return error;
  return as_result(launch_graph(
      {.call = Launch::kGraph, .stream = stream, .graph = reinterpret_cast<ExecutableGraph*>(executable)}));
}
