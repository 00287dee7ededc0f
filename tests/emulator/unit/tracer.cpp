// A preloaded library that subscribes to CUPTI and prints each module, and each launch with its parameters' layout.

#include <cupti.h>

#include <cstdio>
#include <string>

namespace {

std::string layout_of([[maybe_unused]] CUfunction function) {
  std::string layout;
#if CUDA_VERSION >= 12040
  size_t offset = 0;
  size_t bytes = 0;
  for (size_t index = 0; cuFuncGetParamInfo(function, index, &offset, &bytes) == CUDA_SUCCESS; ++index) {
    layout += " " + std::to_string(offset) + "+" + std::to_string(bytes);
  }
#endif
  return layout;
}

void print(void*, CUpti_CallbackDomain domain, CUpti_CallbackId, const void* data) {
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    const void* module = static_cast<const CUpti_ResourceData*>(data)->resourceDescriptor;
    std::fprintf(stderr, "tracer: module %.3s\n", static_cast<const CUpti_ModuleResourceData*>(module)->pCubin + 1);
    return;
  }
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  if (call.callbackSite != CUPTI_API_ENTER || !call.symbolName) return;
  CUfunction function = std::string_view(call.functionName).starts_with("cuLaunchKernelEx")
                            ? static_cast<const cuLaunchKernelEx_params*>(call.functionParams)->f
                            : static_cast<const cuLaunchKernel_params*>(call.functionParams)->f;
  std::fprintf(stderr, "tracer: %s %s%s\n", call.functionName, call.symbolName, layout_of(function).c_str());
}

__attribute__((constructor)) void subscribe() {
  CUpti_SubscriberHandle subscriber = nullptr;
  cuptiSubscribe(&subscriber, print, nullptr);
  cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
  cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED);
}

}  // namespace
