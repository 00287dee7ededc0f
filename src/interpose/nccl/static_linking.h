// Calls into a statically linked NCCL never pass the loader, so they cannot be hooked. This tells the user so.
#pragma once

namespace whyhang::interpose::nccl {

// NCCL looks this function of NVML up while it creates its first communicator, and little else does.
inline constexpr const char* kTelltaleLookup = "nvmlDeviceGetNvLinkCapability";

// Takes the very string that the code at `caller` passed to dlsym.
void report_if_out_of_sight(const char* symbol, const void* caller);

}  // namespace whyhang::interpose::nccl
