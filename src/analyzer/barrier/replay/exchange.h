#pragma once

#include "analyzer/barrier/replay/threads.h"

namespace whyhang::barrier {

// Lets threads that wait together go on, each with its result of the shuffle, vote or reduction. A lane to read is
// counted from `first_lane`. If `is_unsure`, another group might have formed, and the results rest on a guess.
void exchange_and_release(Threads& threads, const Sync& sync, const Group& group, std::uint32_t first_lane, Guess guess,
                          bool is_unsure = false);

}  // namespace whyhang::barrier
