// The shape of a kernel's control flow.
#pragma once

#include "analyzer/barrier/ir/ir.h"

namespace whyhang::barrier {

using BlockLists = std::vector<std::vector<BlockId>>;

// Turns each branch to a certain trap into Op::require, since a failed assertion ends the kernel and hangs nothing.
// Then drops what cannot be reached, numbers the rest in reverse post-order and lists their predecessors.
void order_blocks(Kernel& kernel);

// The immediate dominator of each block. That of the entry is itself.
std::vector<BlockId> find_dominators(const Kernel& kernel);

struct Control {
  explicit Control(const Kernel& kernel);

  // The branches that decide, directly or through others, whether any of these blocks runs.
  std::vector<bool> deciders_of(std::vector<BlockId> blocks) const;

  std::vector<BlockId> rejoin;  // the immediate post-dominator; the number of blocks stands for the kernel's end
  BlockLists deciders;          // the blocks whose branch each block is directly control-dependent on
};

}  // namespace whyhang::barrier
