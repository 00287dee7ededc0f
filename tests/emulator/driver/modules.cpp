// Code that a program loads itself. A library is a module that needs no context.

#include <cuda.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <fstream>
#include <iterator>
#include <memory>
#include <mutex>

#include "core/launch.h"
#include "driver/calls.h"

using namespace emulator;

namespace {

// The next kernel takes the handle of one whose module was unloaded.
class Kernels {
 public:
  Function* find_or_add(Module* module, const char* name) {
    const std::lock_guard lock(mutex_);
    auto found = std::ranges::find_if(
        all_, [&](const Function& one) { return one.module == module && std::strcmp(one.name, name) == 0; });
    if (found != all_.end()) return &*found;
    found = std::ranges::find(all_, nullptr, &Function::module);
    return &((found == all_.end() ? all_.emplace_back() : *found) = {strdup(name), module});
  }
  void remove(const Module* module) {
    const std::lock_guard lock(mutex_);
    for (Function& one : all_) one.module = one.module == module ? nullptr : one.module;
  }

 private:
  std::mutex mutex_;
  std::deque<Function> all_;
};

Kernels& kernels() {
  static auto* const all = new Kernels;
  return *all;
}

template <typename Handle>
CUresult load_image(Loading::Call call, Handle* handle, const void* source, const void* image) {
  return as_result(load({call, static_cast<void*>(handle), source}, [&] {
    if (!handle || !image) return cudaErrorInvalidValue;
    *handle = reinterpret_cast<Handle>(new Module(unpack_image(image)));
    return cudaSuccess;
  }));
}

template <typename Handle>
CUresult find_kernel(Loading::Call call, Handle* handle, void* module, const char* name) {
  return as_result(load({call, static_cast<void*>(handle), module, name}, [&] {
    if (!handle || !module || !name) return cudaErrorInvalidValue;
    if (!Function{name, static_cast<Module*>(module)}.parameters()) return cudaErrorSymbolNotFound;
    *handle = reinterpret_cast<Handle>(kernels().find_or_add(static_cast<Module*>(module), name));
    return cudaSuccess;
  }));
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (const CUresult error = check_context()) return error;
  return load_image(Loading::kModuleData, module, image, image);
}

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  if (const CUresult error = check_context()) return error;
  std::ifstream file(path, std::ios::binary);
  const std::string image(std::istreambuf_iterator<char>(file), {});
  return image.empty() ? CUDA_ERROR_FILE_NOT_FOUND : load_image(Loading::kModuleFile, module, path, image.c_str());
}

CUresult cuModuleUnload(CUmodule handle) {
  if (const CUresult error = check_context()) return error;
  if (!handle) return CUDA_ERROR_INVALID_VALUE;
  const std::unique_ptr<Module> module(reinterpret_cast<Module*>(handle));
  announce_unload(*module);
  kernels().remove(module.get());
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  if (const CUresult error = check_context()) return error;
  return find_kernel(Loading::kModuleFunction, function, module, name);
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option*, void**, unsigned, CUlibraryOption*,
                           void**, unsigned) {
  if (const CUresult error = check_initialized()) return error;
  return load_image(Loading::kLibraryData, library, image, image);
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  return find_kernel(Loading::kLibraryKernel, kernel, library, name);
}

// The handles differ, as they do in the driver.
CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  if (const CUresult error = check_context()) return error;
  if (!function || !kernel) return CUDA_ERROR_INVALID_VALUE;
  *function = reinterpret_cast<CUfunction>(new Function(*reinterpret_cast<Function*>(kernel)));
  return CUDA_SUCCESS;
}
