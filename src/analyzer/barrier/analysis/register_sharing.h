#pragma once

#include "analyzer/barrier/ir/ir.h"

namespace whyhang::barrier {

// Lets values that never leave their block take turns in a few registers. The code is no longer SSA, but a replay keeps
// a copy of the registers for each thread, and runs much faster when those fit in the processor's cache.
void share_registers(std::vector<Block>& blocks, std::vector<Register>& registers);

}  // namespace whyhang::barrier
