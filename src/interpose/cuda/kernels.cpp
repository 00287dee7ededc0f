#include "interpose/cuda/kernels.h"

#include <cupti.h>
#include <dlfcn.h>

#include <array>
#include <string>

#include "interpose/core/fork_local.h"
#include "interpose/core/hook.h"
#include "interpose/core/recorder.h"
#include "interpose/cuda/kernel_code.h"
#include "interpose/cuda/kernel_launches.h"
#include "trace/entries.h"
#include "trace/settings.h"

namespace whyhang::interpose::cuda {
namespace {

ForkLocal<bool> started;

template <typename Parameters>
KernelLaunch read_plain(const void* parameters) {
  const auto& call = *static_cast<const Parameters*>(parameters);
  return {call.f,
          call.hStream,
          call.kernelParams,
          {call.gridDimX, call.gridDimY, call.gridDimZ},
          {call.blockDimX, call.blockDimY, call.blockDimZ},
          call.sharedMemBytes};
}

KernelLaunch read_extended(const void* parameters) {
  const auto& call = *static_cast<const cuLaunchKernelEx_params*>(parameters);
  if (call.config == nullptr) return {};
  const CUlaunchConfig& shape = *call.config;
  return {call.f,
          shape.hStream,
          call.kernelParams,
          {shape.gridDimX, shape.gridDimY, shape.gridDimZ},
          {shape.blockDimX, shape.blockDimY, shape.blockDimZ},
          shape.sharedMemBytes};
}

KernelLaunch read_graph(const void* parameters) {
  return {.stream = static_cast<const cuGraphLaunch_params*>(parameters)->hStream};
}

struct LaunchFunction {
  CUpti_CallbackId id;
  CUpti_CallbackId per_thread_id;
  KernelLaunch (*read)(const void*);
};

#define WHYHANG_IDS(name) CUPTI_DRIVER_TRACE_CBID_##name, CUPTI_DRIVER_TRACE_CBID_##name##_ptsz
constexpr std::array kLaunchFunctions{
    LaunchFunction{WHYHANG_IDS(cuLaunchKernel), read_plain<cuLaunchKernel_params>},
    LaunchFunction{WHYHANG_IDS(cuLaunchCooperativeKernel), read_plain<cuLaunchCooperativeKernel_params>},
    LaunchFunction{WHYHANG_IDS(cuLaunchKernelEx), read_extended},
    LaunchFunction{WHYHANG_IDS(cuGraphLaunch), read_graph},
};

void on_launch(trace::Writer& writer, CUpti_CallbackId id, const CUpti_CallbackData& call) {
  for (const LaunchFunction& function : kLaunchFunctions) {
    if (id != function.id && id != function.per_thread_id) continue;
    if (call.callbackSite == CUPTI_API_EXIT) {
      after_launch();
      return;
    }
    KernelLaunch launch = function.read(call.functionParams);
    if (id == function.per_thread_id && launch.stream == nullptr) launch.stream = CU_STREAM_PER_THREAD;
    const char* name = function.read == read_graph ? "a CUDA graph" : call.symbolName;
    before_launch(writer, name == nullptr ? "" : name, launch, call.context);
  }
}

void CUPTIAPI on_callback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  trace::Writer* writer = recorder();
  if (writer == nullptr || find_driver() == nullptr) return;
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) {
    on_launch(*writer, id, *static_cast<const CUpti_CallbackData*>(data));
  } else if (domain == CUPTI_CB_DOMAIN_RESOURCE && id == CUPTI_CBID_RESOURCE_MODULE_LOADED) {
    const auto* module =
        static_cast<const CUpti_ModuleResourceData*>(static_cast<const CUpti_ResourceData*>(data)->resourceDescriptor);
    if (module != nullptr && module->pCubin != nullptr) keep_code({module->pCubin, module->cubinSize});
  }
}

// The copy that the job has loaded comes first, as it matches the job's CUDA.
template <typename Function>
Function* find_cupti(const char* symbol) {
  void* found = find_real_symbol(symbol, "libcupti");
  for (const char* soname : {"libcupti.so.13", "libcupti.so.12", "libcupti.so"}) {
    void* library = found == nullptr ? dlopen(soname, RTLD_LAZY | RTLD_LOCAL) : nullptr;
    if (library != nullptr) found = dlsym(library, symbol);
  }
  dlerror();
  return reinterpret_cast<Function*>(found);
}

// Returns what is wrong, or nothing.
std::string subscribe() {
  auto* subscribe_to = find_cupti<decltype(cuptiSubscribe)>("cuptiSubscribe");
  auto* enable = find_cupti<decltype(cuptiEnableCallback)>("cuptiEnableCallback");
  if (subscribe_to == nullptr || enable == nullptr)
    return "CUPTI was not found; add the folder of libcupti.so to LD_LIBRARY_PATH";
  CUpti_SubscriberHandle subscriber = nullptr;
  CUptiResult result = subscribe_to(&subscriber, on_callback, nullptr);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
    return "a profiler or debugger holds CUPTI; run without it";
  if (result == CUPTI_SUCCESS)
    result = enable(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED);
  for (const LaunchFunction& function : kLaunchFunctions) {
    for (const CUpti_CallbackId id : {function.id, function.per_thread_id}) {
      if (result == CUPTI_SUCCESS) result = enable(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
    }
  }
  return result == CUPTI_SUCCESS
             ? ""
             : "CUPTI failed with error " + std::to_string(result) + "; it needs NVIDIA's driver and a GPU";
}

}  // namespace

void start_kernel_tracking() {
  bool was_started = false;
  if (!trace::records_kernels() || !trace::compare_exchange(*started, was_started, true)) return;
  if (trace::kBarriersSetting.is_on())
    record_notice("kernels are recorded, but this version does not analyse their barriers");
  const std::string problem = subscribe();
  record_feature(trace::kKernelsFeature, problem.empty(), problem.empty() ? "through CUPTI" : problem);
  if (!problem.empty()) say("not recording kernels: " + problem + "; the job goes on");
}

cudaError_t allocate(cudaError_t (*real)(void**, std::size_t), void** memory, std::size_t bytes) {
  if (!trace::load(*started) && trace::records_kernels() && start_recording() != nullptr) start_kernel_tracking();
  return real(memory, bytes);
}

}  // namespace whyhang::interpose::cuda
