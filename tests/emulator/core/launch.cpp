#include "core/launch.h"

#include <atomic>
#include <map>

#include "core/capture.h"
#include "core/context.h"
#include "core/kernels.h"

namespace emulator {
namespace {

std::atomic<LaunchObserver*> current_observer = nullptr;
std::atomic<void (*)()> end_of_nccl_kernels = nullptr;

cudaError_t observed(const Launch& launch, const std::function<cudaError_t(Stream&)>& perform) {
  Stream& stream = stream_of(launch.per_thread ? or_per_thread(launch.stream) : launch.stream);
  LaunchObserver* observer = current_observer;
  // Loading is lazy, as it is by default in CUDA.
  Module* module = launch.function ? launch.function->module : nullptr;
  if (module && module->load_on(current_device().index()) && observer) observer->module_loaded(*module);
  return observer ? observer->around(launch, [&] { return perform(stream); }) : perform(stream);
}

}  // namespace

void observe_launches(LaunchObserver* observer) { current_observer = observer; }
void end_nccl_kernels_with(void (*wait)()) { end_of_nccl_kernels = wait; }

cudaError_t load(const Loading& loading, const std::function<cudaError_t()>& perform) {
  LaunchObserver* observer = current_observer;
  return observer ? observer->around(loading, perform) : perform();
}

void announce_unload(Module& module) {
  if (LaunchObserver* observer = current_observer) observer->module_unloading(module);
}

cudaError_t launch_graph(const Launch& launch) {
  if (!launch.graph) return cudaErrorInvalidValue;
  return observed(launch, [&](Stream& stream) {
    if (const auto capture = capture_point(stream).capture) return capture->fail(cudaErrorStreamCaptureUnsupported);
    return submit(stream, [&](Stream& now) { launch.graph->replay(now); });
  });
}

cudaError_t launch_kernel(const Launch& launch) {
  if (!launch.function) return cudaErrorInvalidResourceHandle;
  return observed(launch, [&](Stream& stream) {
    const bool is_of_nccl =
        end_of_nccl_kernels && std::string_view(launch.function->name).find("ncclDevKernel") != std::string_view::npos;
    const Work work = is_of_nccl ? end_of_nccl_kernels.load() : work_of_kernel(launch.function->name, launch.arguments);
    return work ? submit_work(stream, work) : cudaErrorNotSupported;
  });
}

cudaError_t launch_library_kernel(const char* name, cudaStream_t stream) {
  static std::mutex mutex;
  static auto* const functions = new std::map<std::string_view, Function>;
  std::unique_lock lock(mutex);
  Function& function = functions->try_emplace(name, Function{name}).first->second;
  lock.unlock();
  return launch_kernel({.function = &function, .stream = stream});
}

cudaError_t launch_kernel(const Launch& launch, const Step& step) {
  return observed(launch, [&](Stream& stream) { return submit(stream, step); });
}

}  // namespace emulator
