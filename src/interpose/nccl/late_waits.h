// A call in a group, or on a non-blocking communicator, returns at once. The program waits for it later: in
// ncclGroupEnd, or in a loop of polls.
#pragma once

#include <optional>

#include "interpose/calls/threads.h"
#include "interpose/nccl/api.h"

namespace whyhang::interpose::nccl {

// For a call that NCCL has accepted. `polled` is the communicator that is in progress meanwhile, if there is one.
void expect_late_wait(trace::Writer& writer, trace::Wait wait, ncclComm_t polled);
// The latest of this thread's open group. The group's outermost end forgets it.
std::optional<trace::Wait> wait_of_group();
void forget_wait_of_group();

void note_still_in_progress(ncclComm_t handle);
void note_no_longer_in_progress(ncclComm_t handle);

}  // namespace whyhang::interpose::nccl
