#pragma once

#include <sys/types.h>

#include <cstdint>

namespace whyhang::interpose {

// Whether others will wait for this process: the environment gives it a rank among several, and it is neither a
// launcher that has inherited that nor a rank's helper, such as a loader's worker.
bool is_expected_rank();
// For a process that joins a world of that size: its nearest ancestor that is in a world already, or zero.
pid_t find_rank_above(std::int32_t world_size);

}  // namespace whyhang::interpose
