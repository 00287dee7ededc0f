// With NCCL_COMM_ID set, every unique id is the same and names only a place at which rank 0 listens.

#pragma once

#include <nccl.h>

#include <optional>

#include "nccl/communicator.h"

namespace emulator::nccl {

// Empty without the variable.
std::optional<ncclUniqueId> fixed_id();
bool is_fixed(const ncclUniqueId& id);

// Rank 0 makes a segment and hands its id to the others. They meet at an abstract Unix socket that is named after the
// variable's value: the address in it is never contacted. Empty on failure or abort.
std::optional<ncclUniqueId> meet_at(const ncclUniqueId& fixed, const Communicator& communicator);

}  // namespace emulator::nccl
