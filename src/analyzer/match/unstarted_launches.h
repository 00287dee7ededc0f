// A marker shows that a stream has reached a call, not that NCCL's kernel has found room on the GPU. So calls that show
// as running on every rank, and do not end, may have a cause in the program.
#pragma once

#include <optional>

#include "analyzer/match/root.h"

namespace whyhang {

// `stuck` stand in running calls from which nobody is missing. The root is a cycle of launches in opposite orders, or
// else the devices that are stuck in kernels of their own.
std::optional<Root> find_unstarted_launches(const Job& job, const Participants& stuck);

}  // namespace whyhang
