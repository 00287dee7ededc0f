#pragma once

#include "analyzer/barrier/ir/ir.h"

namespace whyhang::barrier {

// Takes a kernel as a reader built it to what the analyses expect: ordered blocks in SSA form, with no copies, with
// constants folded, and with local variables in registers wherever their address is not needed.
void prepare(Kernel& kernel);

// Gives each assignment a register of its own and adds the phis. It may be run again after more registers were added.
void convert_to_ssa(Kernel& kernel, const std::vector<BlockId>& dominators);

}  // namespace whyhang::barrier
