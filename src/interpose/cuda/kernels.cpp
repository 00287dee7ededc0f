#include "interpose/cuda/kernels.h"

#include <cupti.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <string>

#include "interpose/cuda/dependencies.h"
#include "interpose/kernels/launch.h"
#include "interpose/lifecycle/lifecycle.h"
#include "interpose/loader/hook.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/unnoticed.h"
#include "trace/settings.h"

namespace whyhang::interpose::cuda {
namespace {

ForkLocal<bool> announced;  // in the trace

// These hold for a process and its forks.
constinit std::atomic<CUpti_SubscriberHandle> own_subscriber = nullptr;
constinit std::atomic<const std::string*> subscription_problem = nullptr;

void** extra_of(const cuLaunchKernel_params& call) { return call.extra; }
void** extra_of(const cuLaunchCooperativeKernel_params&) { return nullptr; }

template <typename Parameters>
KernelLaunch read_plain(const void* parameters) {
  const auto& call = *static_cast<const Parameters*>(parameters);
  return {call.f,
          call.hStream,
          call.kernelParams,
          extra_of(call),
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
          call.extra,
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

// They all begin with where the handle goes and what it is made of.
struct LoadParameters {
  const void* const* module;
  const void* source;
};

struct LookUpParameters {
  const void* const* function;
  const void* module;
  const char* name;
};

void read_image(const void* parameters) {
  const auto& call = *static_cast<const LoadParameters*>(parameters);
  note_loaded_image(*call.module, call.source);
}

void read_file(const void* parameters) {
  const auto& call = *static_cast<const LoadParameters*>(parameters);
  note_loaded_file(*call.module, static_cast<const char*>(call.source));
}

void read_look_up(const void* parameters) {
  const auto& call = *static_cast<const LookUpParameters*>(parameters);
  note_function(*call.function, call.module, call.name);
}

struct CodeFunction {
  CUpti_CallbackId id;
  void (*read)(const void*);
};

constexpr std::array kCodeFunctions{
    CodeFunction{CUPTI_DRIVER_TRACE_CBID_cuModuleLoad, read_file},
    CodeFunction{CUPTI_DRIVER_TRACE_CBID_cuModuleLoadData, read_image},
    CodeFunction{CUPTI_DRIVER_TRACE_CBID_cuModuleLoadDataEx, read_image},
    CodeFunction{CUPTI_DRIVER_TRACE_CBID_cuModuleLoadFatBinary, read_image},
    CodeFunction{CUPTI_DRIVER_TRACE_CBID_cuModuleGetFunction, read_look_up},
    CodeFunction{CUPTI_DRIVER_TRACE_CBID_cuLibraryLoadFromFile, read_file},
    CodeFunction{CUPTI_DRIVER_TRACE_CBID_cuLibraryLoadData, read_image},
    CodeFunction{CUPTI_DRIVER_TRACE_CBID_cuLibraryGetKernel, read_look_up},
};

void on_launch(const LaunchFunction& function, CUpti_CallbackId id, const CUpti_CallbackData& call) {
  if (call.callbackSite == CUPTI_API_EXIT) {
    after_launch();
    return;
  }
  trace::Writer* writer = start_recording();
  if (writer == nullptr || find_driver() == nullptr) return;
  start_kernel_tracking();
  KernelLaunch launch = function.read(call.functionParams);
  if (id == function.per_thread_id && launch.stream == nullptr) launch.stream = CU_STREAM_PER_THREAD;
  const char* name = function.read == read_graph ? "a CUDA graph" : call.symbolName;
  before_launch(*writer, name == nullptr ? "" : name, launch, call.context);
}

void on_driver_call(CUpti_CallbackId id, const CUpti_CallbackData& call) {
  for (const LaunchFunction& function : kLaunchFunctions) {
    if (id == function.id || id == function.per_thread_id) on_launch(function, id, call);
  }
  const auto* code = std::ranges::find(kCodeFunctions, id, &CodeFunction::id);
  if (code == kCodeFunctions.end() || call.callbackSite != CUPTI_API_EXIT) return;
  if (*static_cast<const CUresult*>(call.functionReturnValue) == CUDA_SUCCESS) code->read(call.functionParams);
}

void CUPTIAPI on_callback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) {
    on_driver_call(id, *static_cast<const CUpti_CallbackData*>(data));
  } else if (domain == CUPTI_CB_DOMAIN_RESOURCE && id == CUPTI_CBID_RESOURCE_MODULE_LOADED) {
    const auto* module =
        static_cast<const CUpti_ModuleResourceData*>(static_cast<const CUpti_ResourceData*>(data)->resourceDescriptor);
    if (module != nullptr && module->pCubin != nullptr) keep_cubin({module->pCubin, module->cubinSize});
  } else if (domain == CUPTI_CB_DOMAIN_RESOURCE && id == CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING) {
    note_unload();
  }
}

// The copy that the job has loaded comes first, as it matches the job's CUDA.
template <typename Function>
Function* find_cupti(const char* symbol) {
  void* found = find_real_symbol(symbol, "libcupti");
  const std::string toolkit(trace::Setting{"CUDA_HOME", "/usr/local/cuda"}.read());
  for (const std::string& folder : {std::string(), toolkit + "/lib64/", toolkit + "/extras/CUPTI/lib64/"}) {
    for (const char* soname : {"libcupti.so.13", "libcupti.so.12", "libcupti.so"}) {
      void* library = found == nullptr ? dlopen((folder + soname).c_str(), RTLD_LAZY | RTLD_LOCAL) : nullptr;
      if (library != nullptr) found = dlsym(library, symbol);
    }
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
  if (result == CUPTI_SUCCESS) own_subscriber = subscriber;
  for (const CUpti_CallbackId id : {CUPTI_CBID_RESOURCE_MODULE_LOADED, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING}) {
    if (result == CUPTI_SUCCESS) result = enable(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, id);
  }
  for (const LaunchFunction& function : kLaunchFunctions) {
    for (const CUpti_CallbackId id : {function.id, function.per_thread_id}) {
      if (result == CUPTI_SUCCESS) result = enable(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
    }
  }
  for (const CodeFunction& function : kCodeFunctions) {
    if (result == CUPTI_SUCCESS && checks_barriers())
      result = enable(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, function.id);
  }
  return result == CUPTI_SUCCESS
             ? ""
             : "CUPTI failed with error " + std::to_string(result) + "; it needs NVIDIA's driver and a GPU";
}

// Once for a process and its forks. Subscribing may start the driver, which then calls us, so this takes no lock.
// Null to those who come while it is in progress.
const std::string* problem_of_subscribing() {
  static constinit std::atomic_flag begun;
  if (!begun.test_and_set()) subscription_problem = new std::string(subscribe());
  return subscription_problem;
}

void say_once_why_not(const std::string& problem) {
  static constinit std::atomic<pid_t> said_by = 0;
  if (!problem.empty() && said_by.exchange(getpid()) != getpid())
    say("not recording kernels: " + problem + "; the job goes on");
}

}  // namespace

void start_kernel_tracking() {
  if (trace::load(*announced) || !trace::records_kernels()) return;
  const std::string* problem = problem_of_subscribing();
  bool was_announced = false;
  if (problem == nullptr || !trace::compare_exchange(*announced, was_announced, true)) return;
  record_kernel_features(problem->empty(), problem->empty() ? "through CUPTI" : *problem);
  say_once_why_not(*problem);
}

// CUPTI's mode for several subscribers would not do: each must ask for it, and torch.profiler does not.
void leave_cupti_to_the_job() {
  CUpti_SubscriberHandle subscriber = own_subscriber.exchange(nullptr);
  if (subscriber == nullptr) return;
  const Unnoticed unnoticed;
  if (auto* unsubscribe = find_cupti<decltype(cuptiUnsubscribe)>("cuptiUnsubscribe")) unsubscribe(subscriber);
  subscription_problem = new std::string("the job's profiler has taken CUPTI over; run without it");
  record_kernel_features(false, *subscription_problem);
  say_once_why_not(*subscription_problem);
}

cudaError_t allocate(cudaError_t (*real)(void**, std::size_t), void** memory, std::size_t bytes) {
  note_runtime_call();
  if (!trace::load(*announced) && trace::records_kernels() && start_recording() != nullptr) start_kernel_tracking();
  return real(memory, bytes);
}

// As it starts, the driver calls this in the library that CUDA_INJECTION64_PATH names. That is the only word we get
// from a program that calls the driver itself, or has the runtime linked into it as nvcc does by default.
[[gnu::visibility("default")]] int start_with_driver() __asm__("InitializeInjection");
int start_with_driver() {
  if (const std::string* problem = trace::records_kernels() ? problem_of_subscribing() : nullptr)
    say_once_why_not(*problem);
  return 1;
}

}  // namespace whyhang::interpose::cuda
