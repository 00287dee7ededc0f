#pragma once

#include "analyzer/barrier/analysis/aliases.h"
#include "analyzer/barrier/ir/flow.h"

namespace whyhang::barrier {

// Adds a sync after each read by which a loop waits for another thread to write.
void recognise_spins(Kernel& kernel, const Control& control, const Aliases& aliases);

}  // namespace whyhang::barrier
