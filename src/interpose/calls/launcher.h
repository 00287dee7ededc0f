// What the launcher and this process's ancestors say of its rank.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>

#include "trace/format.h"

namespace whyhang::interpose {

// A header for this process, with what the launcher's variables say of its rank, job and attempt. It is large,
// and the job's thread may have little stack.
std::unique_ptr<trace::Header> describe_process();

// Whether others will wait for this process: the environment gives it a rank among several, and it is neither a
// launcher that has inherited that nor a rank's helper, such as a loader's worker.
bool is_expected_rank();
// For a process that joins a world of that size: its nearest ancestor that is in a world already, or zero.
pid_t find_rank_above(std::int32_t world_size);

}  // namespace whyhang::interpose
