// NCCL's calls that make a communicator from an id.

#include <nccl.h>

#include "nccl/creation.h"
#include "nccl/fixed_id.h"
#include "nccl/group.h"
#include "nccl/handles.h"

using namespace emulator;
using namespace emulator::nccl;

namespace {

ncclResult_t join(Communicator& communicator, const ncclUniqueId& id) {
  const auto segment = is_fixed(id) ? meet_at(id, communicator) : id;
  return segment ? communicator.join(*segment) : ncclSystemError;
}

// Stores the handle before any wait, as NCCL does, so that another thread can abort it.
std::shared_ptr<Communicator> create(ncclComm_t* handle, int size, int rank, Device& owner,
                                     const ncclConfig_t* config) {
  const auto blocking = blocking_of(config);
  if (!handle || rank < 0 || rank >= size || !blocking) return nullptr;
  owner.used_by_runtime = true;
  auto communicator = std::make_shared<Communicator>(rank, size, owner, *blocking);
  *handle = open_handle(communicator);
  return communicator;
}

ncclResult_t init_rank(ncclComm_t* handle, int size, const ncclUniqueId& id, int rank, Device& owner,
                       const ncclConfig_t* config) {
  const auto communicator = create(handle, size, rank, owner, config);
  if (!communicator) return fail_group(ncclInvalidArgument);
  const ncclResult_t result = add_to_group(communicator, [=] { return join(*communicator, id); });
  return conclude(*handle, *communicator, result);
}

}  // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  if (!id) return ncclInvalidArgument;
  if (const auto fixed = fixed_id()) {
    *id = *fixed;
    return ncclSuccess;
  }
  return Segment::create(*id) ? ncclSuccess : ncclSystemError;
}

// Outside a group this blocks, whatever NCCL_COMM_BLOCKING says.
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  if (in_group()) return init_rank(comm, size, id, rank, current_device(), nullptr);
  const auto communicator = create(comm, size, rank, current_device(), nullptr);
  return communicator ? join(*communicator, id) : ncclInvalidArgument;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  return init_rank(comm, size, id, rank, current_device(), config);
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 23, 0)
ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int size, int rank, int id_count, ncclUniqueId* ids,
                                      ncclConfig_t* config) {
  if (id_count < 1 || !ids) return fail_group(ncclInvalidArgument);
  for (int unused = 1; unused < id_count; ++unused) Segment::retire(ids[unused]);
  return init_rank(comm, size, ids[0], rank, current_device(), config);
}
#endif

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int size, const int* devices) {
  if (!comms || size < 1) return ncclInvalidArgument;
  const auto index_of = [&](int rank) { return devices ? devices[rank] : rank; };
  for (int rank = 0; rank < size; ++rank) {
    if (!is_device(index_of(rank))) return ncclInvalidArgument;
  }
  initialize_driver();
  ncclUniqueId id;  // From the public symbol, as in NCCL.
  if (const ncclResult_t error = ncclGetUniqueId(&id)) return error;
  start_group();
  for (int rank = 0; rank < size; ++rank) init_rank(&comms[rank], size, id, rank, device(index_of(rank)), nullptr);
  return hide_progress(end_group());
}
