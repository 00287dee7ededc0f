#pragma once

#include "interpose/nccl/profiler/interface.h"

namespace whyhang::interpose::nccl::profiler {

// NCCL takes one plugin, so ours passes on to the user's, which may be null, all that it would have got by itself.
Plugin* plugin_in_front_of(const Plugin* users, int version);

}  // namespace whyhang::interpose::nccl::profiler
