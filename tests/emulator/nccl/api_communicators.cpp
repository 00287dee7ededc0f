// NCCL's calls that query, pause and end communicators.

#include <nccl.h>

#include "core/host_wait.h"
#include "core/switches.h"
#include "nccl/group.h"
#include "nccl/handles.h"

using namespace emulator;
using namespace emulator::nccl;

namespace {

template <typename Value, typename Getter>
ncclResult_t query(ncclComm_t handle, Value* value, Getter getter) {
  std::shared_ptr<Communicator> communicator;
  if (const ncclResult_t error = find_ready(handle, communicator)) return error;
  if (!value) return ncclInvalidArgument;
  *value = std::invoke(getter, *communicator);
  return ncclSuccess;
}

// As in NCCL, this never returns while a graph that captured the communicator is alive.
ncclResult_t flush(Communicator& communicator) {
  communicator.wait_for_launches();
  communicator.wait_for_graphs();
  return ncclSuccess;
}

// NCCL calls this collective among the ranks of one machine, and on some transports it is.
ncclResult_t flush_with_peers(Communicator& communicator, bool waits_for_peers) {
  flush(communicator);
  HostWait waiting;
  return !waits_for_peers || communicator.barrier(Lane::kTeardown) ? ncclSuccess : ncclInternalError;
}

}  // namespace

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  if (!comm) return ncclSuccess;
  std::shared_ptr<Communicator> communicator;
  if (const ncclResult_t error = find_ready(comm, communicator)) return fail_group(error);
  if (communicator->finalized.exchange(true)) return fail_group(ncclInvalidArgument);
  const Task finalize = [=, waits = switches::kTeardownWaitsForPeers.is_on()] {
    return flush_with_peers(*communicator, waits);
  };
  return conclude(comm, *communicator, add_to_group(communicator, finalize));
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (!comm) return ncclSuccess;
  std::shared_ptr<Communicator> communicator;
  if (const ncclResult_t error = find_ready(comm, communicator)) {
    if (communicator) start_group();  // NCCL leaves the group open that it has begun for this call.
    return error;
  }
  flush_with_peers(*communicator, switches::kTeardownWaitsForPeers.is_on() && !communicator->finalized);
  close_handle(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (!comm) return ncclSuccess;
  const auto communicator = communicator_of(comm);
  if (!communicator) return ncclInvalidArgument;
  communicator->abort();
  communicator->wait_for_background_job();
  flush(*communicator);
  close_handle(comm);
  return ncclSuccess;
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 7)
ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags) {
  if (!comm) return ncclSuccess;
  const auto communicator = communicator_of(comm);
  if (!communicator || flags != NCCL_REVOKE_DEFAULT || communicator->finalized.exchange(true)) {
    return ncclInvalidArgument;
  }
  communicator->revoked = true;
  communicator->abort();
  communicator->wait_for_background_job();
  const Task quiesce = [=] {
    communicator->wait_for_launches();
    communicator->allow_exchanges_again();
    communicator->link_error = ncclSuccess;
    return ncclSuccess;
  };
  return conclude(comm, *communicator, add_to_group(communicator, quiesce));
}
#endif

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 29, 7)
namespace {

ncclResult_t set_suspended(ncclComm_t handle, bool suspended) {
  std::shared_ptr<Communicator> communicator;
  if (const ncclResult_t error = find_ready(handle, communicator)) return error;
  const Task change = [=] {
    if (communicator->suspended.exchange(suspended) == suspended) return ncclInvalidUsage;
    communicator->wait_for_launches();
    HostWait waiting;
    return communicator->barrier(Lane::kSetUp) ? ncclSuccess : ncclInternalError;
  };
  return conclude(handle, *communicator, add_to_group(communicator, change));
}

}  // namespace

ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags) {
  return flags == NCCL_SUSPEND_MEM ? set_suspended(comm, true) : ncclSuccess;
}

ncclResult_t ncclCommResume(ncclComm_t comm) { return set_suspended(comm, false); }

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t which, uint64_t* value) {
  return query(comm, value, [&](const Communicator& communicator) {
    return which == ncclStatGpuMemSuspended && communicator.suspended;
  });
}
#endif

ncclResult_t ncclCommCount(ncclComm_t comm, int* size) { return query(comm, size, &Communicator::size); }
ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) { return query(comm, rank, &Communicator::rank); }

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* index) {
  return query(comm, index, [](const Communicator& communicator) { return communicator.device().index(); });
}

// As between the GPUs of one machine, a peer that dies causes no error.
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  const auto communicator = communicator_of(comm);
  if (!communicator || !error) return ncclInvalidArgument;
  *error = communicator->state();
  return ncclSuccess;
}
