// Shows launches as the driver calls that the runtime would make for them.

#include "cupti/callbacks.h"

#include <cupti.h>

#include <atomic>
#include <cstring>

#include "core/context.h"
#include "core/launch.h"
#include "cupti/subscription.h"

namespace emulator::cupti {
namespace {

using Perform = std::function<cudaError_t()>;

std::atomic<uint32_t> last_correlation_id = 0;

struct EntryPoint {
  CUpti_CallbackId id;
  const char* name;
};

// An entry point and its per-thread twin, whose parameters have the same layout.
#define ENTRY_POINT(name, per_thread)                                              \
  ((per_thread) ? EntryPoint{CUPTI_DRIVER_TRACE_CBID_##name##_ptsz, #name "_ptsz"} \
                : EntryPoint{CUPTI_DRIVER_TRACE_CBID_##name, #name})

CUcontext context() { return reinterpret_cast<CUcontext>(&current_device()); }

template <typename Parameters>
cudaError_t call(const EntryPoint& entry, const Parameters& parameters, const Launch& launch, const Perform& perform) {
  const Listener listener = listener_for(CUPTI_CB_DOMAIN_DRIVER_API, entry.id);
  if (!listener.function) return perform();

  cudaError_t result = cudaSuccess;
  uint64_t correlation_data = 0;
  CUpti_CallbackData data{.callbackSite = CUPTI_API_ENTER,
                          .functionName = entry.name,
                          .functionParams = &parameters,
                          .functionReturnValue = &result,
                          .symbolName = launch.function ? launch.function->name : nullptr,
                          .context = context(),
                          .contextUid = static_cast<uint32_t>(current_device().index() + 1),
                          .correlationData = &correlation_data,
                          .correlationId = ++last_correlation_id};
  listener.function(listener.user_data, CUPTI_CB_DOMAIN_DRIVER_API, entry.id, &data);
  result = perform();
  data.callbackSite = CUPTI_API_EXIT;
  listener.function(listener.user_data, CUPTI_CB_DOMAIN_DRIVER_API, entry.id, &data);
  return result;
}

template <typename Shaped>
Shaped with_shape_of(const Launch& launch, Shaped shaped) {
  shaped.gridDimX = launch.grid.x;
  shaped.gridDimY = launch.grid.y;
  shaped.gridDimZ = launch.grid.z;
  shaped.blockDimX = launch.block.x;
  shaped.blockDimY = launch.block.y;
  shaped.blockDimZ = launch.block.z;
  shaped.sharedMemBytes = launch.shared_bytes;
  shaped.hStream = launch.stream;
  return shaped;
}

void announce(CUpti_CallbackId id, Module& module) {
  const Listener listener = listener_for(CUPTI_CB_DOMAIN_RESOURCE, id);
  if (!listener.function) return;
  std::string cubin = module.code().cubin;
  if (cubin.empty() && id == CUPTI_CBID_RESOURCE_MODULE_LOADED) return;  // The driver would compile the PTX.
  CUpti_ModuleResourceData described{module.id(), cubin.size(), cubin.data()};
  const CUpti_ResourceData data{.context = context(), .resourceDescriptor = &described};
  listener.function(listener.user_data, CUPTI_CB_DOMAIN_RESOURCE, id, &data);
  explicit_bzero(cubin.data(), cubin.size());  // It is valid only during the callback.
}

class Callbacks : public LaunchObserver {
 public:
  void module_loaded(Module& module) override { announce(CUPTI_CBID_RESOURCE_MODULE_LOADED, module); }
  void module_unloading(Module& module) override { announce(CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING, module); }

  cudaError_t around(const Launch& launch, const Perform& perform) override {
    auto* function = reinterpret_cast<CUfunction>(launch.function);
    switch (launch.call) {
      case Launch::kKernel: {
        const cuLaunchKernel_params rest{.f = function, .kernelParams = launch.arguments, .extra = launch.extra};
        return call(ENTRY_POINT(cuLaunchKernel, launch.per_thread), with_shape_of(launch, rest), launch, perform);
      }
      case Launch::kKernelEx: {
        const auto config =
            with_shape_of(launch, CUlaunchConfig{.attrs = static_cast<CUlaunchAttribute*>(launch.attributes),
                                                 .numAttrs = launch.attribute_count});
        const cuLaunchKernelEx_params parameters{&config, function, launch.arguments, launch.extra};
        return call(ENTRY_POINT(cuLaunchKernelEx, launch.per_thread), parameters, launch, perform);
      }
      case Launch::kCooperativeKernel: {
        const cuLaunchCooperativeKernel_params rest{.f = function, .kernelParams = launch.arguments};
        return call(ENTRY_POINT(cuLaunchCooperativeKernel, launch.per_thread), with_shape_of(launch, rest), launch,
                    perform);
      }
      default: {
        const cuGraphLaunch_params parameters{reinterpret_cast<CUgraphExec>(launch.graph), launch.stream};
        return call(ENTRY_POINT(cuGraphLaunch, launch.per_thread), parameters, launch, perform);
      }
    }
  }

  cudaError_t around(const Loading& loading, const Perform& perform) override {
    auto* module = static_cast<CUmodule*>(loading.result);
    void* holder = const_cast<void*>(loading.source);
#define CALL(name, ...) call({CUPTI_DRIVER_TRACE_CBID_##name, #name}, name##_params{__VA_ARGS__}, {}, perform)
    switch (loading.call) {
      case Loading::kModuleData: return CALL(cuModuleLoadData, module, loading.source);
      case Loading::kModuleFile: return CALL(cuModuleLoad, module, static_cast<const char*>(loading.source));
      case Loading::kLibraryData:
        return CALL(cuLibraryLoadData, static_cast<CUlibrary*>(loading.result), loading.source);
      case Loading::kModuleFunction:
        return CALL(cuModuleGetFunction, static_cast<CUfunction*>(loading.result), static_cast<CUmodule>(holder),
                    loading.name);
      default:
        return CALL(cuLibraryGetKernel, static_cast<CUkernel*>(loading.result), static_cast<CUlibrary>(holder),
                    loading.name);
    }
  }
};

}  // namespace

void start_callbacks() {
  static auto* const callbacks = new Callbacks;
  observe_launches(callbacks);
}

}  // namespace emulator::cupti
