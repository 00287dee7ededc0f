// Calls wait in the calling thread's group until its outermost end. A call outside a group is a group of one.

#pragma once

#include <nccl.h>

#include <functional>
#include <memory>

#include "nccl/operation.h"

namespace emulator::nccl {

void start_group();
ncclResult_t end_group();

ncclResult_t add_to_group(const std::shared_ptr<Communicator>& communicator, Stream& stream,
                          const Operation& operation);
// For work that blocks the host, such as joining a communicator. A group's tasks run side by side.
ncclResult_t add_to_group(std::function<ncclResult_t()> task);
// Returns `error`. An open group then launches nothing and ends with that error.
ncclResult_t fail_group(ncclResult_t error);

}  // namespace emulator::nccl
