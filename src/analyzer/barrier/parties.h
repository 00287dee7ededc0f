// Puts a standstill into words: which warps wait where, for whom, and in which order they came.
#pragma once

#include "analyzer/barrier/replay/search.h"
#include "analyzer/barrier/wording.h"

namespace whyhang::barrier {

// "warp 1 waits for ever at the mbarrier at k.cu:24: phase 1 lacks 32 of its 32 arrivals, which came from warp 0
// before"
std::string describe_endless_wait(Wording& words, const Kernel& kernel, const Counterexample& counterexample);
// A sentence for each other party, and for the order if that matters.
std::vector<std::string> describe_parties(Wording& words, const Kernel& kernel, const Counterexample& counterexample);
std::string advice_for_endless_wait(const Fault& fault, const Sync& sync);

}  // namespace whyhang::barrier
