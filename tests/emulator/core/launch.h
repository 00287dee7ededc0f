// Launches as the driver sees them, whichever library makes them.

#pragma once

#include <driver_types.h>

#include <functional>

#include "core/graph.h"
#include "core/module.h"

namespace emulator {

struct Launch {
  enum Call { kKernel, kKernelEx, kCooperativeKernel, kGraph };

  Call call = kKernel;
  Function* function = nullptr;
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
  void** arguments = nullptr;
  void** extra = nullptr;
  void* attributes = nullptr;
  unsigned attribute_count = 0;
  ExecutableGraph* graph = nullptr;
  bool per_thread = false;  // Made through an entry point named _ptsz.
};

// A call that loads code, or finds a kernel in it.
struct Loading {
  enum Call { kModuleData, kModuleFile, kLibraryData, kModuleFunction, kLibraryKernel };

  Call call;
  void* result;        // Where the handle goes.
  const void* source;  // An image, a path, or the module to look in.
  const char* name = nullptr;
};

// The place of CUPTI. Its functions run on the launching thread, with no lock held.
class LaunchObserver {
 public:
  virtual ~LaunchObserver() = default;
  virtual void module_loaded(Module& module) = 0;
  virtual void module_unloading(Module& module) = 0;
  virtual cudaError_t around(const Launch& launch, const std::function<cudaError_t()>& perform) = 0;
  virtual cudaError_t around(const Loading& loading, const std::function<cudaError_t()>& perform) = 0;
};

void observe_launches(LaunchObserver* observer);
// For the kernels of NVIDIA's own NCCL, which last until this returns.
void end_nccl_kernels_with(void (*wait)());

cudaError_t load(const Loading& loading, const std::function<cudaError_t()>& perform);
void announce_unload(Module& module);

cudaError_t launch_graph(const Launch& launch);
// Does what core/kernels.h says that the function does.
cudaError_t launch_kernel(const Launch& launch);
// For a kernel that has a name and no code. The name must last as long as the process.
cudaError_t launch_library_kernel(const char* name, cudaStream_t stream);
// For a library that brings its own work.
cudaError_t launch_kernel(const Launch& launch, const Step& step);

}  // namespace emulator
