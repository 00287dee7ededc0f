// Calls wait in the calling thread's group until its outermost end. A call outside a group is a group of one.
// The group of non-blocking communicators then goes to a thread of its own, and its end returns ncclInProgress.

#pragma once

#include <nccl.h>

#include <functional>
#include <memory>

#include "nccl/operation.h"

namespace emulator::nccl {

// Work that blocks the host, such as joining a communicator. A group's tasks run side by side.
using Task = std::function<ncclResult_t()>;

void start_group();
ncclResult_t end_group();
// Ends a group as `end_group` does, but nothing in it happens.
ncclResult_t discard_group();
bool in_group();

ncclResult_t add_to_group(const std::shared_ptr<Communicator>& communicator, cudaStream_t stream,
                          const Operation& operation);
ncclResult_t add_to_group(const std::shared_ptr<Communicator>& communicator, Task task);
// Returns `error`. An open group then launches nothing and ends with that error.
ncclResult_t fail_group(ncclResult_t error);

}  // namespace emulator::nccl
