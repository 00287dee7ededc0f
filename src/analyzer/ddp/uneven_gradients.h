// Under FSDP2, DeepSpeed and Megatron-Core a parameter may lack a gradient on all ranks, but not on only some.
#pragma once

#include <optional>
#include <set>

#include "analyzer/match/odd_ranks.h"

namespace whyhang {

struct UnevenGradients {
  Blame blame;
  const Replica* replica = nullptr;    // of the first culprit
  std::set<std::uint32_t> parameters;  // that any culprit lacks and another rank has
  std::uint32_t step = 0;
  bool were_computed_with = false;  // by the first culprit's forward, so that only its loss leaves them out
};

std::optional<UnevenGradients> find_uneven_gradients(const Root& whole);

}  // namespace whyhang
