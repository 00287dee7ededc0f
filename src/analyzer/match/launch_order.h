// NCCL promises progress only if ranks that share communicators launch on them in one order. Opposite orders pass as
// long as the GPU happens to have room for both kernels at once.
#pragma once

#include <optional>

#include "analyzer/match/root.h"

namespace whyhang {

// A cycle among collectives that have all finished. Each caller is at the first call that it launched out of turn.
std::optional<Root> find_opposite_orders(const Job& job);

}  // namespace whyhang
