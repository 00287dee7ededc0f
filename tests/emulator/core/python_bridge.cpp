// What python/whyhang_emulator/streams.py calls to run kernels of its own in stream order.

#include <shared_mutex>

#include "core/capture.h"
#include "core/context.h"
#include "core/host_wait.h"
#include "core/kernels.h"
#include "core/memory.h"
#include "core/shutdown.h"

using namespace emulator;

namespace {

// Runs the kernel with that number, and returns whether it succeeded. A captured kernel may run again.
using KernelRunner = bool (*)(uint64_t kernel, bool captured);

std::shared_mutex runner_mutex;
KernelRunner runner = nullptr;

}  // namespace

extern "C" {

void emulator_attach_python(KernelRunner run, int (*is_held)(), void* (*release)(), void (*acquire)(void*)) {
  static const InterpreterLock gil{is_held, release, acquire};
  release_during_host_waits(&gil);
  std::unique_lock lock(runner_mutex);
  runner = run;
}

// No stream enters the interpreter after this returns, so it can shut down.
void emulator_detach_python() {
  drain_streams();
  release_during_host_waits(nullptr);
  std::unique_lock lock(runner_mutex);
  runner = nullptr;
}

cudaError_t emulator_launch_python_kernel(int device_index, cudaStream_t handle, uint64_t kernel) {
  Device& owner = device(device_index);
  Stream& stream = stream_of(handle, owner);
  return submit_work(stream, [&owner, kernel, captured = capture_point(stream).capture != nullptr] {
    std::shared_lock lock(runner_mutex);
    if (runner && !runner(kernel, captured)) owner.fault = cudaErrorAssert;
  });
}

void* emulator_backing_of(const void* address) { return backing_of(address); }

void emulator_require_kernel_results(bool required) { require_kernel_results(required); }

}  // extern "C"
