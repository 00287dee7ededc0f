// The launches whose barriers are to be checked: each once, however often it is repeated.
#pragma once

#include "interpose/kernels/launch.h"
#include "trace/writer.h"

namespace whyhang::interpose {

bool checks_barriers();
// Notes in the trace whether kernels are seen, and what was asked for.
void record_kernel_features(bool works, std::string_view how);

// Returns what trace::LaunchEntry calls `alike`, or none. A repeat takes no lock and allocates nothing.
trace::Ref record_if_distinct(trace::Writer& writer, const Launch& launch);

}  // namespace whyhang::interpose
