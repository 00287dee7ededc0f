#pragma once

#include <nccl.h>

#include <memory>

#include "nccl/communicator.h"

namespace emulator::nccl {

// A handle is never given out twice, so a stale one is always recognised.
ncclComm_t open_handle(std::shared_ptr<Communicator> communicator);
void close_handle(ncclComm_t handle);
// Null for a handle that is not open.
std::shared_ptr<Communicator> communicator_of(ncclComm_t handle);

}  // namespace emulator::nccl
