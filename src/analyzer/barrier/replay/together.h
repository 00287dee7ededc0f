// Replays the blocks that can wait for each other, in as many orders of their warps as it takes.
#pragma once

#include "analyzer/barrier/replay/block.h"

namespace whyhang::barrier {

// A cluster; or the whole grid, if it is small and its blocks spin on each other; or else one block.
Dimensions blocks_together(const Slice& slice, const Setting& setting);

// The result has the faults of all, and is otherwise that of the first block.
BlockReplay replay_together(const Slice& slice, const Setting& setting, const Dimensions& first_block,
                            std::int64_t& steps_left);

}  // namespace whyhang::barrier
