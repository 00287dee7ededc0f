// NCCL's calls that make, query and end communicators. Configurations are ignored: every communicator is blocking.

#include <nccl.h>

#include <algorithm>
#include <tuple>
#include <vector>

#include "nccl/group.h"
#include "nccl/handles.h"

using namespace emulator;
using namespace emulator::nccl;

namespace {

std::shared_ptr<Communicator> attach(const ncclUniqueId& id, int rank, int size, Device& owner) {
  auto segment = Segment::attach(id, size);
  return segment ? std::make_shared<Communicator>(std::move(segment), rank, size, owner) : nullptr;
}

ncclResult_t wait_for_all_ranks(Communicator& communicator, const ncclUniqueId& id) {
  const bool complete = communicator.gather_on_host(nullptr, nullptr, 0);
  Segment::retire(id);
  return complete ? ncclSuccess : ncclInternalError;
}

ncclResult_t init_rank(ncclComm_t* handle, int size, const ncclUniqueId& id, int rank, Device& owner) {
  if (!handle || rank < 0 || rank >= size) return fail_group(ncclInvalidArgument);
  const auto communicator = attach(id, rank, size, owner);
  if (!communicator) return fail_group(ncclSystemError);
  *handle = open_handle(communicator);  // Before the wait, as in NCCL, so that another thread can abort it.
  return add_to_group([communicator, id] { return wait_for_all_ranks(*communicator, id); });
}

// Each rank offers a segment, and a new communicator takes that of its first rank.
struct SplitRequest {
  int color;
  int key;
  int parent_rank;
  ncclUniqueId id;
};

ncclResult_t split(Communicator& parent, int color, int key, ncclComm_t* handle) {
  SplitRequest mine{color, key, parent.rank(), {}};
  if (color != NCCL_SPLIT_NOCOLOR && !Segment::create(mine.id)) return ncclSystemError;
  std::vector<SplitRequest> members(parent.size());
  if (!parent.gather_on_host(&mine, members.data(), sizeof mine)) {
    Segment::retire(mine.id);
    return ncclInternalError;
  }
  if (color == NCCL_SPLIT_NOCOLOR) return ncclSuccess;

  std::erase_if(members, [&](const SplitRequest& other) { return other.color != color; });
  std::ranges::sort(members, {}, [](const SplitRequest& member) { return std::tuple(member.key, member.parent_rank); });
  const auto rank = std::ranges::find(members, parent.rank(), &SplitRequest::parent_rank) - members.begin();
  if (rank != 0) Segment::retire(mine.id);
  const ncclUniqueId& id = members.front().id;
  const auto child = attach(id, static_cast<int>(rank), static_cast<int>(members.size()), parent.device());
  if (!child) return ncclSystemError;
  *handle = open_handle(child);
  return wait_for_all_ranks(*child, id);
}

template <typename Value, typename Getter>
ncclResult_t query(ncclComm_t handle, Value* value, Getter getter) {
  const auto communicator = communicator_of(handle);
  if (!communicator || !value) return ncclInvalidArgument;
  *value = std::invoke(getter, *communicator);
  return ncclSuccess;
}

ncclResult_t tear_down(ncclComm_t handle, bool abort) {
  if (!handle) return ncclSuccess;
  const auto communicator = communicator_of(handle);
  if (!communicator) return ncclInvalidArgument;
  if (abort) communicator->abort();
  communicator->wait_for_launches();
  close_handle(handle);
  return ncclSuccess;
}

}  // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  if (!id) return ncclInvalidArgument;
  return Segment::create(*id) ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return init_rank(comm, size, id, rank, current_device());
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t*) {
  return init_rank(comm, size, id, rank, current_device());
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 23, 0)
ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int size, int rank, int id_count, ncclUniqueId* ids,
                                      ncclConfig_t*) {
  if (id_count < 1 || !ids) return fail_group(ncclInvalidArgument);
  for (int unused = 1; unused < id_count; ++unused) Segment::retire(ids[unused]);
  return init_rank(comm, size, ids[0], rank, current_device());
}
#endif

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int size, const int* devices) {
  if (!comms || size < 1) return ncclInvalidArgument;
  const auto index_of = [&](int rank) { return devices ? devices[rank] : rank; };
  for (int rank = 0; rank < size; ++rank) {
    if (!is_device(index_of(rank))) return ncclInvalidArgument;
  }
  ncclUniqueId id;  // From the public symbol, as in NCCL.
  if (const ncclResult_t result = ncclGetUniqueId(&id); result != ncclSuccess) return result;
  start_group();
  for (int rank = 0; rank < size; ++rank) init_rank(&comms[rank], size, id, rank, device(index_of(rank)));
  return end_group();
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* child, ncclConfig_t*) {
  const auto parent = communicator_of(comm);
  if (!parent || !child) return fail_group(ncclInvalidArgument);
  *child = nullptr;
  return add_to_group([=] { return split(*parent, color, key, child); });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  if (!comm) return ncclSuccess;
  const auto communicator = communicator_of(comm);
  if (!communicator) return ncclInvalidArgument;
  communicator->wait_for_launches();
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) { return tear_down(comm, /*abort=*/false); }
ncclResult_t ncclCommAbort(ncclComm_t comm) { return tear_down(comm, /*abort=*/true); }

ncclResult_t ncclCommCount(ncclComm_t comm, int* size) { return query(comm, size, &Communicator::size); }
ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) { return query(comm, rank, &Communicator::rank); }

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* index) {
  return query(comm, index, [](const Communicator& communicator) { return communicator.device().index(); });
}

// As between the GPUs of one machine, a peer that dies causes no error.
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  return query(comm, error, [](const Communicator&) { return ncclSuccess; });
}
