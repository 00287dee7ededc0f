// What the NCCL hooks share.
#pragma once

#include <nccl.h>

#include <string_view>

#include "interpose/os/scoped.h"

namespace whyhang::interpose::nccl {

inline constexpr std::string_view kLibrary = "libnccl";

template <typename... Args>
using Real = ncclResult_t (*)(Args...);

// ncclCollConfig_t, which older headers lack.
using Config = const void*;

// NCCL calls its own public functions. Only the job's calls are recorded.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local bool inside_nccl = false;

template <typename... Args>
ncclResult_t forward(Real<Args...> real, std::type_identity_t<Args>... arguments) {
  const ScopedValue inside(inside_nccl, true);
  return real(arguments...);
}

// A non-blocking communicator answers "in progress", which is no failure.
inline bool accepted(ncclResult_t result) { return result == ncclSuccess || result == ncclInProgress; }
// Such a call has done nothing, and the program may correct it and go on.
inline bool was_refused(ncclResult_t result) { return result == ncclInvalidArgument || result == ncclInvalidUsage; }

}  // namespace whyhang::interpose::nccl
