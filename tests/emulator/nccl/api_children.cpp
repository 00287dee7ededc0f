// NCCL's calls that make a communicator from another. While a non-blocking one works, the parent is in progress.

#include <nccl.h>

#include <algorithm>
#include <tuple>
#include <vector>

#include "nccl/creation.h"
#include "nccl/group.h"
#include "nccl/handles.h"

using namespace emulator;
using namespace emulator::nccl;

namespace {

// Each rank offers a segment, and a new communicator takes that of its first rank.
struct SplitRequest {
  int color;
  int key;
  int parent_rank;
  int number;  // Among the parent's splits. One in a group that has failed counts too.
  ncclUniqueId id;
};

ncclResult_t split(Communicator& parent, const std::vector<int>& callers, SplitRequest mine, bool blocking,
                   ncclComm_t* handle) {
  if (mine.color != NCCL_SPLIT_NOCOLOR && !Segment::create(mine.id)) return ncclSystemError;
  std::vector<SplitRequest> members(callers.size());
  if (!parent.gather_on_host(callers, &mine, members.data(), sizeof mine)) {
    Segment::retire(mine.id);
    return ncclInternalError;
  }
  if (std::ranges::count(members, mine.number, &SplitRequest::number) != std::ssize(members)) {
    Segment::retire(mine.id);
    return ncclRemoteError;
  }
  if (mine.color == NCCL_SPLIT_NOCOLOR) return ncclSuccess;

  std::erase_if(members, [&](const SplitRequest& other) { return other.color != mine.color; });
  std::ranges::sort(members, {}, [](const SplitRequest& member) { return std::tuple(member.key, member.parent_rank); });
  const auto rank = std::ranges::find(members, parent.rank(), &SplitRequest::parent_rank) - members.begin();
  if (rank != 0) Segment::retire(mine.id);
  const auto child = std::make_shared<Communicator>(rank, members.size(), parent.device(), blocking);
  const ncclResult_t result = child->join(members.front().id);
  std::atomic_ref(*handle).store(open_handle(child));
  return result;
}

ncclResult_t start_split(ncclComm_t comm, std::span<const int> excluded, int color, int key, ncclComm_t* child,
                         const ncclConfig_t* config) {
  std::shared_ptr<Communicator> parent;
  if (const ncclResult_t error = find_ready(comm, parent)) return fail_group(error);
  const auto blocking = blocking_of(config, parent->is_blocking());
  if (!child || !blocking) return fail_group(ncclInvalidArgument);
  std::vector<int> callers = parent->all_ranks();
  for (const int rank : excluded) std::erase(callers, rank);
  *child = nullptr;
  const int number = excluded.empty() ? ++parent->splits : 0;
  return hide_progress(add_to_group(
      parent, [=] { return split(*parent, callers, {color, key, parent->rank(), number, {}}, *blocking, child); }));
}

}  // namespace

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* child, ncclConfig_t* config) {
  return start_split(comm, {}, color, key, child, config);
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
ncclResult_t ncclCommShrink(ncclComm_t comm, int* excluded, int excluded_count, ncclComm_t* child, ncclConfig_t* config,
                            int flags) {
  const auto parent = communicator_of(comm);
  if (!parent || !excluded || excluded_count < 1) return fail_group(ncclInvalidArgument);
  if (flags == NCCL_SHRINK_ABORT) {
    parent->abort();
    parent->wait_for_launches();
    parent->allow_exchanges_again();
  }
  const std::span ranks(excluded, excluded_count);
  std::ranges::sort(ranks);  // The caller's array, as in NCCL.
  if (std::ranges::binary_search(ranks, parent->rank())) return fail_group(ncclInvalidArgument);
  return start_split(comm, ranks, 0, 0, child, config);
}
#endif

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 29, 2)
namespace {

// Only the rank that made the id need know it.
ncclResult_t join_with_parent(Communicator& grown, Communicator& parent) {
  const std::optional<ncclUniqueId> mine = std::exchange(parent.id_for_growth, std::nullopt);
  std::vector<std::optional<ncclUniqueId>> offers(parent.size());
  if (!parent.gather_on_host(parent.all_ranks(), &mine, offers.data(), sizeof mine)) return ncclInternalError;
  for (const auto& id : offers) {
    if (id) return grown.join(*id);
  }
  return ncclInvalidUsage;
}

}  // namespace

ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* id) {
  std::shared_ptr<Communicator> parent;
  if (const ncclResult_t error = find_ready(comm, parent)) return error;
  if (!id) return ncclInvalidArgument;
  if (!Segment::create(*id)) return ncclSystemError;
  parent->id_for_growth = *id;
  return ncclSuccess;
}

// Here it is the new communicator that is in progress, and its handle is there on return.
ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId* id, int rank, ncclComm_t* handle,
                          ncclConfig_t* config) {
  if (!handle) return ncclInvalidArgument;
  std::shared_ptr<Communicator> parent;
  if (const ncclResult_t error = comm ? find_ready(comm, parent) : ncclSuccess) return fail_group(error);
  *handle = nullptr;
  const auto blocking = blocking_of(config, !parent || parent->is_blocking());
  const bool valid = parent ? rank == -1 && size > parent->size() : id && rank >= 0 && rank < size;
  if (!valid || !blocking) return fail_group(ncclInvalidArgument);

  const auto grown = std::make_shared<Communicator>(parent ? parent->rank() : rank, size,
                                                    parent ? parent->device() : current_device(), *blocking);
  *handle = open_handle(grown);
  return hide_progress(add_to_group(grown, [grown, parent, given = id ? *id : ncclUniqueId{}] {
    return parent ? join_with_parent(*grown, *parent) : grown->join(given);
  }));
}
#endif
