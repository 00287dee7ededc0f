#pragma once

#include "analyzer/barrier/ir/ir.h"

namespace whyhang::barrier {

// Gives each assignment a register of its own and adds the phis. It may be run again after more registers were added.
void convert_to_ssa(Kernel& kernel, const std::vector<BlockId>& dominators);

}  // namespace whyhang::barrier
