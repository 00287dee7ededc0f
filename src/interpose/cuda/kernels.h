// Kernel launches, through CUPTI's callbacks. Its activity records are no use here: they come only when a kernel ends.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "interpose/cuda/driver.h"
#include "interpose/kernels/code_files.h"
#include "trace/writer.h"

namespace whyhang::interpose::cuda {

// Once, and only if WHYHANG_KERNELS asks for it.
void start_kernel_tracking();
// CUPTI takes one subscriber, and a profiler of the job's comes before us.
void leave_cupti_to_the_job();

// A program allocates before it launches, so this starts the tracking early, and without any communicator.
cudaError_t allocate(cudaError_t (*real)(void**, std::size_t), void** memory, std::size_t bytes);

// Records CUDA's launches, with a marker after each, so that the oldest unfinished one can be named.

struct KernelLaunch {
  CUfunction function;
  CUstream stream;
  void** arguments;  // null if they are in one buffer, which `extra` names
  void** extra;
  std::array<std::uint32_t, 3> grid;
  std::array<std::uint32_t, 3> block;
  std::uint32_t shared_bytes;
};

void before_launch(trace::Writer& writer, std::string_view name, const KernelLaunch& launch, CUcontext context);
void after_launch();
// Of any module.
void note_unload();

// The code of CUDA kernels. CUPTI shows the machine code that runs. The PTX, which the barrier check reads, is in what
// the driver was given to load or else in the library that launches the kernel.

void keep_cubin(std::string_view cubin);

// After the driver's calls of these kinds have succeeded. `module` is a CUmodule or a CUlibrary, and `function` a
// CUfunction or a CUkernel.
void note_loaded_image(const void* module, const void* image);
void note_loaded_file(const void* module, const char* path);
void note_function(const void* function, const void* module, std::string_view name);

// To be called from within the launch.
CodeFile ptx_of(const void* function, std::string_view name);

}  // namespace whyhang::interpose::cuda
