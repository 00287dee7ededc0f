// Says who waits for whom once nothing can move.
#pragma once

#include "analyzer/barrier/replay/waits.h"

namespace whyhang::barrier {

// Records a fault if some thread waits at a sync at which it acts alone, and returns whether one does.
bool record_endless_wait(Blocks& blocks, const Waits& waits);
// Where all the warps stand, beginning with those at that sync.
std::vector<Party> list_parties(const Slice& slice, const Blocks& blocks, const Waits& waits, SyncId first);

}  // namespace whyhang::barrier
