// Gets NCCL to take whyhang as its profiler plugin: where its calls never pass the loader, as when it is linked
// statically, or where the user asks for that. Both steps happen in lookups that NCCL makes with dlsym.
#pragma once

#include <optional>
#include <string_view>

#include "interpose/loader/symbols.h"
#include "interpose/nccl/profiler/interface.h"

namespace whyhang::interpose::nccl::profiler {

// NCCL looks this function of NVML up while it creates its first communicator, and little else does. By then it has
// read its configuration files, and has yet to look for a plugin.
inline constexpr const char* kTelltaleLookup = "nvmlDeviceGetNvLinkCapability";
inline constexpr std::string_view kPluginLookup = "ncclProfiler_v";

// Takes the very string that the code at `caller` passed to dlsym.
void prepare_loading(const char* symbol, const void* caller);
// What such a lookup of one version of the plugin finds, or nothing if it is none of our business.
std::optional<void*> look_up_plugin(void* library, const char* symbol, Dlsym* real);

// Whether the job's calls to the copy of NCCL at this address bypass the hooks.
bool is_out_of_sight(const void* address);

// NCCL takes one plugin, so ours passes on to the user's, which may be null, all that it would have got by itself.
Plugin* plugin_in_front_of(const Plugin* users, int version);

}  // namespace whyhang::interpose::nccl::profiler
