#pragma once

#include "analyzer/barrier/ir/ir.h"

namespace whyhang::barrier {

// Takes a kernel as a reader built it to what the analyses expect: ordered blocks in SSA form, with no copies, with
// constants folded, and with local variables in registers wherever their address is not needed.
void prepare(Kernel& kernel);

}  // namespace whyhang::barrier
