// Kernel registration and launch, including the calls that nvcc generates. Only nvcc can include the header of those.

#include <cuda_runtime_api.h>

#include <mutex>
#include <unordered_map>
#include <vector>

#include "core/device.h"
#include "core/launch.h"
#include "runtime/errors.h"

using namespace emulator;

namespace {

struct Functions {
  std::mutex mutex;
  std::unordered_map<const void*, Function> by_host_function;
};

Functions& functions() {
  static auto* const all = new Functions;
  return *all;
}

Function* function_of(const void* host_function) {
  std::lock_guard lock(functions().mutex);
  return &functions().by_host_function.try_emplace(host_function, Function{"(unregistered)"}).first->second;
}

constexpr bool kPerThread = true;

cudaError_t launch(Launch::Call call, Function* function, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                   cudaStream_t stream, bool per_thread = false) {
  Launch made{call, function, grid, block, shared_bytes, stream, arguments};
  made.per_thread = per_thread;
  return report(launch_kernel(made));
}

cudaError_t launch(const cudaLaunchConfig_t& config, const void* function, void** arguments, bool per_thread = false) {
  return report(launch_kernel({.call = Launch::kKernelEx,
                               .function = function_of(function),
                               .grid = config.gridDim,
                               .block = config.blockDim,
                               .shared_bytes = config.dynamicSmemBytes,
                               .stream = config.stream,
                               .arguments = arguments,
                               .attributes = config.attrs,
                               .attribute_count = config.numAttrs,
                               .per_thread = per_thread}));
}

// What stands between <<< and >>>.
struct CallConfiguration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};

thread_local std::vector<CallConfiguration> configurations;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

void** __cudaRegisterFatBinary(void* binary) { return reinterpret_cast<void**>(new Module(binary)); }
char __cudaInitModule(void**) { return 1; }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}

void __cudaRegisterFunction(void** module, const char* host_function, char*, const char* name, int, uint3*, uint3*,
                            dim3*, dim3*, int*) {
  *function_of(host_function) = {name, reinterpret_cast<Module*>(module)};
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void* stream) {
  if (configurations.empty()) return report(cudaErrorMissingConfiguration);
  const CallConfiguration& top = configurations.back();
  *grid = top.grid;
  *block = top.block;
  *shared_bytes = top.shared_bytes;
  *static_cast<cudaStream_t*>(stream) = top.stream;
  configurations.pop_back();
  return cudaSuccess;
}

#if CUDART_VERSION >= 13000
cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  *kernel = reinterpret_cast<cudaKernel_t>(function_of(function));
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                               cudaStream_t stream) {
  return launch(Launch::kKernel, reinterpret_cast<Function*>(kernel), grid, block, arguments, shared_bytes, stream);
}

cudaError_t __cudaLaunchKernel_ptsz(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                                    cudaStream_t stream) {
  return launch(Launch::kKernel, reinterpret_cast<Function*>(kernel), grid, block, arguments, shared_bytes, stream,
                kPerThread);
}
#endif

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                             cudaStream_t stream) {
  return launch(Launch::kKernel, function_of(function), grid, block, arguments, shared_bytes, stream);
}

extern "C" cudaError_t cudaLaunchKernel_ptsz(const void* function, dim3 grid, dim3 block, void** arguments,
                                             size_t shared_bytes, cudaStream_t stream) {
  return launch(Launch::kKernel, function_of(function), grid, block, arguments, shared_bytes, stream, kPerThread);
}

cudaError_t cudaLaunchCooperativeKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                                        size_t shared_bytes, cudaStream_t stream) {
  return launch(Launch::kCooperativeKernel, function_of(function), grid, block, arguments, shared_bytes, stream);
}

extern "C" cudaError_t cudaLaunchCooperativeKernel_ptsz(const void* function, dim3 grid, dim3 block, void** arguments,
                                                        size_t shared_bytes, cudaStream_t stream) {
  return launch(Launch::kCooperativeKernel, function_of(function), grid, block, arguments, shared_bytes, stream,
                kPerThread);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void** arguments) {
  return launch(*config, function, arguments);
}

extern "C" cudaError_t cudaLaunchKernelExC_ptsz(const cudaLaunchConfig_t* config, const void* function,
                                                void** arguments) {
  return launch(*config, function, arguments, kPerThread);
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t* handle, const void* function) {
  *handle = reinterpret_cast<cudaFunction_t>(function_of(function));
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->maxThreadsPerBlock = device_attribute(cudaDevAttrMaxThreadsPerBlock).value();
  attributes->ptxVersion = 10 * device_attribute(cudaDevAttrComputeCapabilityMajor).value();
  attributes->binaryVersion = attributes->ptxVersion;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int, size_t) {
  *blocks = 1;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t, unsigned) {
  *blocks = 1;
  return cudaSuccess;
}
