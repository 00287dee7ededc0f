#include "core/context.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

namespace emulator {
namespace {

std::atomic<bool> initialized = false;

// Plain data, because a program's static destructors call CUDA after its thread-local ones have run.
struct ContextStack {
  Device* top = nullptr;
  ContextStack* below = nullptr;
};

thread_local ContextStack contexts;

void call_injected_library() {
  const char* path = std::getenv("CUDA_INJECTION64_PATH");
  void* library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (void* entry = library ? dlsym(library, "InitializeInjection") : nullptr) reinterpret_cast<int (*)()>(entry)();
}

}  // namespace

void initialize_driver() {
  if (initialized) return;
  Dl_info core{};
  dladdr(&initialized, &core);
  dlopen(std::filesystem::path(core.dli_fname).replace_filename("libcuda.so.1").c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!initialized.exchange(true)) call_injected_library();
}

bool driver_is_initialized() { return initialized; }

Device* current_context() { return contexts.top; }

void push_context(Device& owner) { contexts = {&owner, contexts.top ? new ContextStack(contexts) : nullptr}; }

Device* pop_context() {
  Device* popped = contexts.top;
  const std::unique_ptr<ContextStack> below(contexts.below);
  contexts = below ? *below : ContextStack{};
  return popped;
}

Device& current_device() {
  if (!contexts.top) set_current_device(0);
  return *contexts.top;
}

void set_current_device(int index) {
  initialize_driver();
  contexts.top = &device(index);
  contexts.top->used_by_runtime = true;
}

bool is_default_handle(cudaStream_t handle) {
  return !handle || handle == cudaStreamLegacy || handle == cudaStreamPerThread;
}

Stream& stream_of(cudaStream_t handle, Device& owner) {
  if (handle == cudaStreamPerThread) return owner.per_thread_stream();
  return is_default_handle(handle) ? owner.default_stream() : *reinterpret_cast<Stream*>(handle);
}

}  // namespace emulator
