#pragma once

#include <nccl.h>

#include <memory>

#include "nccl/communicator.h"

namespace emulator::nccl {

// The handle closed last is the next to be given out, as a heap address may be.
ncclComm_t open_handle(std::shared_ptr<Communicator> communicator);
void close_handle(ncclComm_t handle);
// Null for a handle that is not open. Using a closed one, which NCCL may not survive, is also reported on stderr.
std::shared_ptr<Communicator> communicator_of(ncclComm_t handle);

// What most calls begin with. Fails for a bad handle, while an earlier call is in progress, and after an error.
ncclResult_t find_ready(ncclComm_t handle, std::shared_ptr<Communicator>& communicator);
// What most calls end with: a non-blocking communicator keeps an error, and its state is the call's result.
ncclResult_t conclude(ncclComm_t handle, Communicator& communicator, ncclResult_t result);

}  // namespace emulator::nccl
