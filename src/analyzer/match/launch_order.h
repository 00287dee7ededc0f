// NCCL promises progress only if ranks that share communicators launch on them in one order. Opposite orders pass as
// long as the GPU happens to have room for both kernels at once.
#pragma once

#include <optional>

#include "analyzer/match/root.h"

namespace whyhang {

// A cycle among collectives that have all finished. Each caller is at the first call that it launched out of turn.
std::optional<Root> find_opposite_orders(const Job& job);

// `stuck` stand in running calls from which nobody is missing. The root is a cycle of launches in opposite orders, or
// else the devices that are stuck in kernels of their own.
std::optional<Root> find_unstarted_launches(const Job& job, const Participants& stuck);

}  // namespace whyhang
