// Members agree on an identity without talking: it is a hash of what they all passed to create the communicator, and
// of how often they had passed the same before.
#include "interpose/nccl/communicators.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <span>
#include <vector>

#include "interpose/core/calls.h"
#include "interpose/core/fixed_map.h"
#include "interpose/core/fork_local.h"
#include "interpose/core/hook.h"
#include "interpose/core/recorder.h"
#include "interpose/core/threads.h"
#include "interpose/nccl/operations.h"

namespace whyhang::interpose::nccl {
namespace {

using trace::CommunicatorEntry;
using trace::CommunicatorState;

// The child of a split or shrink in a group or on a non-blocking parent: NCCL stores its handle after the call.
struct ExpectedChild {
  const ThreadState* creator;  // null in a free slot
  ncclComm_t parent;
  ncclComm_t* handle;
  CommunicatorEntry entry;
};

struct State {
  FixedMap<CommunicatorEntry*, 4096> by_handle;
  std::array<ExpectedChild, 64> expected;
  std::uint32_t expected_count;
};
ForkLocal<State> state;

constinit RealFunction<decltype(ncclCommCount)> real_count("ncclCommCount", kLibrary);
constinit RealFunction<decltype(ncclCommUserRank)> real_user_rank("ncclCommUserRank", kLibrary);

void ask_rank_and_size(ncclComm_t handle, CommunicatorEntry& entry) {
  int rank = trace::kNoRank;
  int size = 0;
  if (real_count.get() != nullptr && real_user_rank.get() != nullptr &&
      forward(real_count.get(), handle, &size) == ncclSuccess &&
      forward(real_user_rank.get(), handle, &rank) == ncclSuccess) {
    trace::store(entry.rank, rank);
    trace::store(entry.size, size);
  }
}

CommunicatorEntry& adopt(trace::Writer& writer, ncclComm_t handle, CommunicatorEntry entry) {
  entry.backend = trace::Backend::nccl;
  if (entry.size == 0) ask_rank_and_size(handle, entry);
  CommunicatorEntry& added = add_communicator(writer, entry);
  if (!state->by_handle.set(key_of(handle), &added)) stop_recording("it holds too many NCCL communicators");
  prepare_for_calls();
  return added;
}

// PyTorch names a communicator "description:name" after its process group. The field came with NCCL 2.27.
trace::Ref group_named_in(trace::Writer& writer, const ncclConfig_t* config) {
  constexpr std::size_t kNameOffset = 48;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  static_assert(offsetof(ncclConfig_t, commName) == kNameOffset);
#endif
  const char* name = nullptr;
  if (config == nullptr || config->version < NCCL_VERSION(2, 27, 0) || config->size < kNameOffset + sizeof name)
    return 0;
  std::memcpy(static_cast<void*>(&name), reinterpret_cast<const char*>(config) + kNameOffset, sizeof name);
  if (name == nullptr) return 0;
  const std::string_view text = name;
  const std::size_t colon = text.rfind(':');
  const std::string_view description = colon == std::string_view::npos ? "" : text.substr(0, colon);
  return writer.ref_of(
      &writer.add(trace::GroupEntry{intern(writer, text.substr(colon + 1)), intern(writer, description)}));
}

// Threads of one process may each be a member, so every member counts for itself.
std::uint64_t nth(trace::Hash shared, std::uint64_t member) {
  return shared.add(count_occurrence(trace::Hash(shared).add(member).value())).value();
}

std::uint64_t identity_from_ids(std::span<const ncclUniqueId> ids, int size, int rank) {
  return nth(trace::Hash().add({reinterpret_cast<const char*>(ids.data()), ids.size_bytes()}).add(size), rank);
}

// `how` holds what all members of the parent pass alike.
CommunicatorEntry child_of(trace::Writer& writer, ncclComm_t parent, trace::Hash how, int color = 0) {
  CommunicatorEntry child{.rank = trace::kNoRank};
  const CommunicatorEntry* entry = communicator_of(writer, parent);
  if (entry == nullptr || entry->identity == 0) return child;
  child.identity = trace::Hash().add(nth(how.add(entry->identity), writer.ref_of(entry))).add(color).value();
  child.weak_identity = entry->weak_identity;
  return child;
}

// Runs `call` as a wait for the other members.
template <typename Call>
ncclResult_t create(trace::Writer& writer, const Call& call) {
  ScopedWait wait(writer, {.kind = trace::WaitKind::creation});
  const ncclResult_t result = call();
  if (accepted(result)) wait.succeeded();
  return result;
}

template <typename Call>
ncclResult_t init(const Call& call, ncclComm_t* created, std::span<const ncclUniqueId> ids, int size, int rank,
                  const ncclConfig_t* config) {
  trace::Writer* writer = inside_nccl || created == nullptr ? nullptr : start_recording();
  if (writer == nullptr) return call();
  const std::uint64_t identity = identity_from_ids(ids, size, rank);
  const ncclResult_t result = create(*writer, call);
  if (accepted(result) && *created != nullptr) {
    // With NCCL_COMM_ID every id is the same.
    adopt(*writer, *created,
          {.identity = identity,
           .group = group_named_in(*writer, config),
           .rank = rank,
           .size = size,
           .weak_identity = std::getenv("NCCL_COMM_ID") != nullptr});
  }
  return result;
}

void expect_child(ncclComm_t parent, ncclComm_t* handle, const CommunicatorEntry& entry) {
  for (ExpectedChild& slot : state->expected) {
    const ThreadState* free = nullptr;
    if (!trace::compare_exchange(slot.creator, free, &this_thread())) continue;
    slot.parent = parent;
    slot.handle = handle;
    slot.entry = entry;
    trace::fetch_add(state->expected_count, 1);
    return;
  }
}

// The caller's variable is read only on the caller's thread and only at its first success, since it may go out of
// scope after that. `settles` says whether this success is one for the child.
template <typename Settles>
void settle_children(const Settles& settles, bool adopting) {
  if (trace::load(state->expected_count) == 0) return;
  for (ExpectedChild& slot : state->expected) {
    if (trace::load(slot.creator) != &this_thread() || !settles(slot)) continue;
    trace::Writer* writer = recorder();
    if (adopting && writer != nullptr && *slot.handle != nullptr) adopt(*writer, *slot.handle, slot.entry);
    trace::store(slot.creator, nullptr);
    trace::fetch_add(state->expected_count, -1U);
  }
}

template <typename Call>
ncclResult_t derive(trace::Writer& writer, const Call& call, ncclComm_t parent, ncclComm_t* created,
                    CommunicatorEntry child, const ncclConfig_t* config) {
  const ncclResult_t result = create(writer, call);
  if (!accepted(result) || created == nullptr) return result;
  child.group = group_named_in(writer, config);
  child.site = find_caller(writer).python.site;
  if (result == ncclSuccess && *created != nullptr) {
    adopt(writer, *created, child);
  } else {
    expect_child(parent, created, child);
  }
  return result;
}

// On entry, because these calls can block, and because the handle may name another communicator once they return.
void mark(ncclComm_t handle, CommunicatorState new_state, bool frees_handle) {
  if (inside_nccl || recorder() == nullptr) return;
  settle_children([&](const ExpectedChild& child) { return child.parent == handle; }, false);
  CommunicatorEntry* entry = state->by_handle.get(key_of(handle));
  if (entry != nullptr && new_state == CommunicatorState::aborted) note_abort(*entry);
  if (entry != nullptr && entry->state == CommunicatorState::open) trace::store(entry->state, new_state);
  if (frees_handle) state->by_handle.erase(key_of(handle));
}

}  // namespace

CommunicatorEntry* communicator_of(trace::Writer& writer, ncclComm_t handle) {
  if (handle == nullptr) return nullptr;
  CommunicatorEntry* entry = state->by_handle.get(key_of(handle));
  if (entry == nullptr) [[unlikely]] {
    record_notice("calls on an NCCL communicator whose creation was not seen are not matched");
    entry = &adopt(writer, handle, {.rank = trace::kNoRank});
  }
  return entry;
}

void adopt_finished_children() {
  settle_children([](const ExpectedChild& child) { return *child.handle != nullptr; }, true);
}

ncclResult_t init_rank(Real<ncclComm_t*, int, ncclUniqueId, int> real, ncclComm_t* created, int size, ncclUniqueId id,
                       int rank) {
  return init([&] { return forward(real, created, size, id, rank); }, created, {&id, 1}, size, rank, nullptr);
}

ncclResult_t init_rank_config(Real<ncclComm_t*, int, ncclUniqueId, int, ncclConfig_t*> real, ncclComm_t* created,
                              int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  return init([&] { return forward(real, created, size, id, rank, config); }, created, {&id, 1}, size, rank, config);
}

ncclResult_t init_rank_scalable(Real<ncclComm_t*, int, int, int, ncclUniqueId*, ncclConfig_t*> real,
                                ncclComm_t* created, int size, int rank, int id_count, ncclUniqueId* ids,
                                ncclConfig_t* config) {
  const std::span<const ncclUniqueId> all_ids(ids, ids == nullptr ? 0 : std::max(id_count, 0));
  return init([&] { return forward(real, created, size, rank, id_count, ids, config); }, created, all_ids, size, rank,
              config);
}

ncclResult_t init_all(Real<ncclComm_t*, int, const int*> real, ncclComm_t* created, int size, const int* devices) {
  trace::Writer* writer = inside_nccl ? nullptr : start_recording();
  const ncclResult_t result = forward(real, created, size, devices);
  if (writer == nullptr || !accepted(result)) return result;
  const trace::Header& process = writer->header();
  const std::uint64_t identity =
      nth(trace::Hash().add(trace::text_of(process.host)).add(process.pid).add(process.started_unix_time_ns), 0);
  for (int rank = 0; rank < size; ++rank)
    adopt(*writer, created[rank], {.identity = identity, .rank = rank, .size = size});
  return result;
}

ncclResult_t split(Real<ncclComm_t, int, int, ncclComm_t*, ncclConfig_t*> real, ncclComm_t parent, int color, int key,
                   ncclComm_t* created, ncclConfig_t* config) {
  const auto call = [&] { return forward(real, parent, color, key, created, config); };
  trace::Writer* writer = inside_nccl ? nullptr : recorder();
  if (writer == nullptr) return call();
  constexpr int kNoColor = -1;  // such a call counts, and creates nothing
  return derive(*writer, call, parent, color == kNoColor ? nullptr : created,
                child_of(*writer, parent, trace::Hash().add("split"), color), config);
}

ncclResult_t shrink(Real<ncclComm_t, int*, int, ncclComm_t*, ncclConfig_t*, int> real, ncclComm_t parent, int* excluded,
                    int excluded_count, ncclComm_t* created, ncclConfig_t* config, int flags) {
  const auto call = [&] { return forward(real, parent, excluded, excluded_count, created, config, flags); };
  trace::Writer* writer = inside_nccl || excluded == nullptr || excluded_count < 0 ? nullptr : recorder();
  if (writer == nullptr) return call();
  std::vector<int> ranks(excluded, excluded + excluded_count);
  std::ranges::sort(ranks);
  trace::Hash how = trace::Hash().add("shrink");
  for (const int rank : ranks) how.add(rank);
  const CommunicatorEntry child = child_of(*writer, parent, how);
  constexpr int kAbortsParent = 1;  // NCCL_SHRINK_ABORT
  if ((flags & kAbortsParent) != 0) mark(parent, CommunicatorState::aborted, false);
  return derive(*writer, call, parent, created, child, config);
}

// Old members need not have the id and new ones have no parent, so a member that has both links the two identities.
ncclResult_t grow(Real<ncclComm_t, int, const ncclUniqueId*, int, ncclComm_t*, ncclConfig_t*> real, ncclComm_t parent,
                  int size, const ncclUniqueId* id, int rank, ncclComm_t* created, ncclConfig_t* config) {
  const auto call = [&] { return forward(real, parent, size, id, rank, created, config); };
  if (parent == nullptr && id != nullptr) return init(call, created, {id, 1}, size, rank, config);
  trace::Writer* writer = inside_nccl || parent == nullptr ? nullptr : recorder();
  if (writer == nullptr) return call();
  CommunicatorEntry child = child_of(*writer, parent, trace::Hash().add("grow"));
  child.rank = communicator_of(*writer, parent)->rank;
  child.size = size;
  if (id != nullptr) child.alias = identity_from_ids({id, 1}, size, child.rank);
  const ncclResult_t result = create(*writer, call);
  child.group = group_named_in(*writer, config);
  if (accepted(result) && created != nullptr && *created != nullptr) adopt(*writer, *created, child);
  return result;
}

ncclResult_t finalize(Real<ncclComm_t> real, ncclComm_t handle) {
  mark(handle, CommunicatorState::closed, false);
  return forward(real, handle);
}

ncclResult_t destroy(Real<ncclComm_t> real, ncclComm_t handle) {
  mark(handle, CommunicatorState::closed, true);
  return forward(real, handle);
}

ncclResult_t abort(Real<ncclComm_t> real, ncclComm_t handle) {
  mark(handle, CommunicatorState::aborted, true);
  return forward(real, handle);
}

ncclResult_t revoke(Real<ncclComm_t, int> real, ncclComm_t handle, int flags) {
  mark(handle, CommunicatorState::aborted, false);
  return forward(real, handle, flags);
}

ncclResult_t get_async_error(Real<ncclComm_t, ncclResult_t*> real, ncclComm_t handle, ncclResult_t* error) {
  if (inside_nccl) return real(handle, error);
  const ncclResult_t result = forward(real, handle, error);
  if (result != ncclSuccess || *error == ncclInProgress) return result;
  if (CommunicatorEntry* entry = recorder() == nullptr ? nullptr : state->by_handle.get(key_of(handle)))
    note_poll(*entry, *error);
  settle_children(
      [&](const ExpectedChild& child) {
        return *child.handle == handle ||
               (child.parent == handle && (*child.handle != nullptr || *error != ncclSuccess));
      },
      *error == ncclSuccess);
  return result;
}

}  // namespace whyhang::interpose::nccl
