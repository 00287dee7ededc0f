// The code of CUDA kernels. CUPTI shows the machine code that runs. The PTX, which the barrier check reads, is in what
// the driver was given to load or else in the library that launches the kernel.
#pragma once

#include <string_view>

#include "interpose/kernels/code_files.h"

namespace whyhang::interpose::cuda {

void keep_cubin(std::string_view cubin);

// After the driver's calls of these kinds have succeeded. `module` is a CUmodule or a CUlibrary, and `function` a
// CUfunction or a CUkernel.
void note_loaded_image(const void* module, const void* image);
void note_loaded_file(const void* module, const char* path);
void note_function(const void* function, const void* module, std::string_view name);

// To be called from within the launch.
CodeFile ptx_of(const void* function, std::string_view name);

}  // namespace whyhang::interpose::cuda
