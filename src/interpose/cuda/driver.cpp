#include "interpose/cuda/driver.h"

#include <dlfcn.h>

#include <array>

#include "interpose/calls/threads.h"
#include "interpose/os/fork_local.h"
#include "trace/atomic.h"
#include "trace/hash.h"

namespace whyhang::interpose::cuda {
namespace {

struct State {
  const Driver* driver;
  std::array<CUcontext, 64> primary_contexts;
};
ForkLocal<State> state;

template <typename... Args>
void resolve(CUresult (*&function)(Args...), void* library, const char* symbol) {
  function = reinterpret_cast<CUresult (*)(Args...)>(dlsym(library, symbol));
  if (function == nullptr) function = [](Args...) { return CUDA_ERROR_NOT_FOUND; };
}

}  // namespace

const Driver* driver() { return trace::load(state->driver); }

const Driver* find_driver() {
  if (driver() != nullptr) return driver();
  if (void* library = dlopen("libcuda.so.1", RTLD_NOLOAD | RTLD_LAZY)) {
    auto* found = new Driver;
#define WHYHANG_RESOLVE(member, symbol, ...) resolve(found->member, library, symbol);
    WHYHANG_DRIVER_API(WHYHANG_RESOLVE)
    trace::store(state->driver, found);
  }
  dlerror();
  return driver();
}

std::string name_of(CUresult error) {
  const char* name = nullptr;
  return driver()->error_name(error, &name) == CUDA_SUCCESS ? name : "CUDA error " + std::to_string(error);
}

CUcontext current_context() {
  CUcontext context = nullptr;
  driver()->current_context(&context);
  return context;
}

bool is_default(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

// The communicator keeps the context alive, so ours is only a look at its handle, which stays the same.
CUcontext primary_context(int device) {
  if (static_cast<std::size_t>(device) >= state->primary_contexts.size()) return nullptr;
  CUcontext context = trace::load(state->primary_contexts[device]);
  if (context == nullptr && driver()->retain_primary_context(&context, device) == CUDA_SUCCESS) {
    driver()->release_primary_context(device);
    trace::store(state->primary_contexts[device], context);
  }
  return context;
}

std::uint64_t key_of_stream(CUstream stream, CUcontext context) {
  if (!is_default(stream)) return trace::Hash().add_address(stream).value();
  return trace::Hash()
      .add_address(context)
      .add_address(stream == CU_STREAM_PER_THREAD ? &this_thread() : nullptr)
      .value();
}

std::optional<Capture> capture_on(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
  const CUresult result = driver()->capture_info(stream, &status, &id, &graph, nullptr, nullptr);
  if (result == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_NONE) return std::nullopt;
  return Capture{result == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? graph : nullptr, id};
}

ScopedContext::ScopedContext(CUcontext context)
    : pushed_(context != nullptr && context != current_context() && driver()->push_context(context) == CUDA_SUCCESS) {}

ScopedContext::~ScopedContext() {
  CUcontext popped = nullptr;
  if (pushed_) driver()->pop_context(&popped);
}

}  // namespace whyhang::interpose::cuda
