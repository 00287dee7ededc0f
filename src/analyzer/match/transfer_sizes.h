// What one rank sends must be what its peer receives. Gloo leaves the rest of a longer buffer as it was, and NCCL may
// hang or do the same.
#pragma once

#include <optional>
#include <vector>

#include "analyzer/match/collectives.h"

namespace whyhang {

// The first unequal pair of each channel of sends.
std::vector<Root> find_unequal_transfers(const Communicator& communicator, const Tolerated& tolerated);

// The first unequal pair within an all_to_all over Gloo, among the collectives before `end`.
std::optional<Root> find_unequal_splits(const Communicator& communicator, std::uint64_t end,
                                        const Tolerated& tolerated);

// The ends of transfers whose digests show unequal sizes that history no longer holds, each at its latest such call if
// there is one. Empty if there are none.
Participants find_lost_unequal_sizes(const Communicator& communicator);

}  // namespace whyhang
