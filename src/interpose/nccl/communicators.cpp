// Members agree on an identity without talking: it is a hash of what they all passed to create the communicator, and
// of how often they had passed the same before.
#include "interpose/nccl/communicators.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "interpose/calls/calls.h"
#include "interpose/calls/creation.h"
#include "interpose/calls/threads.h"
#include "interpose/calls/worlds.h"
#include "interpose/cuda/graphs.h"
#include "interpose/lifecycle/lifecycle.h"
#include "interpose/loader/hook.h"
#include "interpose/nccl/grouped_creations.h"
#include "interpose/nccl/late_waits.h"
#include "interpose/nccl/operations.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/growing_map.h"
#include "interpose/os/spin_lock.h"
#include "interpose/os/unnoticed.h"
#include "interpose/recorder/recorder.h"

namespace whyhang::interpose::nccl {
namespace {

using trace::CommunicatorEntry;
using trace::CommunicatorState;

// The child of a split or shrink in a group or on a non-blocking parent: NCCL stores its handle after the call,
// once the child is no longer in progress.
struct ExpectedChild {
  const ThreadState* creator;  // null in a free slot
  ncclComm_t parent;
  ncclComm_t* handle;
  CommunicatorEntry entry;

  ncclComm_t stored() const { return trace::load(*handle); }
  bool is(ncclComm_t other) const { return other != nullptr && stored() == other; }
};

struct State {
  GrowingMap<CommunicatorEntry*, 4096> by_handle;
  std::array<ExpectedChild, 256> expected;
  std::uint32_t expected_count;
  SpinLock expected_lock;
};
ForkLocal<State> state;

void ask_rank_and_size(ncclComm_t handle, CommunicatorEntry& entry) {
  int rank = trace::kNoRank;
  int size = 0;
  if (ask("ncclCommCount", handle, size) && ask("ncclCommUserRank", handle, rank)) {
    entry.rank = rank;
    entry.size = size;
  }
}

CommunicatorEntry& adopt(trace::Writer& writer, ncclComm_t handle, CommunicatorEntry entry) {
  const Unnoticed unnoticed;
  entry.backend = trace::Backend::nccl;
  if (entry.size == 0) ask_rank_and_size(handle, entry);
  CommunicatorEntry& added = add_communicator(writer, entry);
  state->by_handle.set(key_of(handle), &added);
  prepare_for_calls();
  return added;
}

// The field came with NCCL 2.27.
trace::Ref group_named_in(trace::Writer& writer, const ncclConfig_t* config) {
  constexpr std::size_t kNameOffset = 48;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  static_assert(offsetof(ncclConfig_t, commName) == kNameOffset);
#endif
  const char* name = nullptr;
  if (config == nullptr || config->version < NCCL_VERSION(2, 27, 0) || config->size < kNameOffset + sizeof name)
    return 0;
  std::memcpy(static_cast<void*>(&name), reinterpret_cast<const char*>(config) + kNameOffset, sizeof name);
  return group_named(writer, name);
}

// Threads of one process may each be a member, so every member counts for itself.
std::uint64_t nth(trace::Hash shared, std::uint64_t member) {
  const std::uint64_t key = trace::Hash(shared).add(member).value();
  undo_with_group(key);
  return shared.add(count_occurrence(key)).value();
}

trace::Hash hash_of_ids(std::span<const ncclUniqueId> ids, int size) {
  return trace::Hash().add({reinterpret_cast<const char*>(ids.data()), ids.size_bytes()}).add(size);
}

std::uint64_t identity_from_ids(std::span<const ncclUniqueId> ids, int size, int rank) {
  return nth(hash_of_ids(ids, size), rank);
}

// `how` holds what all members of the parent pass alike. Each use counts as one creation.
CommunicatorEntry child_of(trace::Writer& writer, const CommunicatorEntry& parent, trace::Hash how, int color = 0) {
  CommunicatorEntry child{.rank = trace::kNoRank};
  if (parent.identity == 0) return child;
  child.identity = trace::Hash().add(nth(how.add(parent.identity), writer.ref_of(&parent))).add(color).value();
  child.weak_identity = parent.weak_identity;
  return child;
}

// Runs `call` as a wait for the other members. After it, `polled` names the communicator that may be in progress.
template <typename Call>
ncclResult_t create(trace::Writer& writer, const Call& call, const char* function, const ncclComm_t* polled,
                    trace::CreationEntry entry = {}, trace::CreationKind kind = trace::CreationKind::communicator) {
  entry.function = intern(writer, function);
  entry.kind = kind;
  ScopedCreation creation(writer, entry);
  const ncclResult_t result = call();
  if (was_refused(result)) creation.conclude(trace::Progress::rejected);
  if (!accepted(result)) return result;
  creation.conclude(trace::Progress::finished);
  undo_with_group(creation.entry());
  expect_late_wait(writer, {.subject = writer.ref_of(&creation.entry()), .kind = trace::WaitKind::creation},
                   polled == nullptr ? nullptr : *polled);
  return result;
}

template <typename Call>
ncclResult_t init(const Call& call, ncclComm_t* created, std::span<const ncclUniqueId> ids, int size, int rank,
                  const ncclConfig_t* config) {
  trace::Writer* writer = inside_nccl || created == nullptr ? nullptr : start_recording();
  if (writer == nullptr) return call();
  join_world_of_communicator(*writer, hash_of_ids(ids, size).value(), size);
  const trace::Ref group = group_named_in(*writer, config);
  const ncclResult_t result =
      create(*writer, call, "ncclCommInitRank", created,
             {.key = hash_of_ids(ids, size).value(), .group = group, .rank = rank, .size = size});
  if (was_refused(result)) return result;
  const std::uint64_t identity = identity_from_ids(ids, size, rank);
  if (accepted(result) && *created != nullptr) {
    // With NCCL_COMM_ID every id is the same.
    undo_with_group(adopt(*writer, *created,
                          {.identity = identity,
                           .group = group,
                           .rank = rank,
                           .size = size,
                           .weak_identity = std::getenv("NCCL_COMM_ID") != nullptr}));
  }
  return result;
}

void expect_child(ncclComm_t parent, ncclComm_t* handle, const CommunicatorEntry& entry) {
  const std::scoped_lock lock(state->expected_lock);
  const auto slot = std::ranges::find(state->expected, nullptr, &ExpectedChild::creator);
  if (slot == state->expected.end()) return;
  *slot = {&this_thread(), parent, handle, entry};
  trace::fetch_add(state->expected_count, 1);
}

// The caller's variable may go out of scope once the program has learnt, on any thread, how the creation ended. So it
// is read no later than that. `settles` says whether this is such news for the child.
template <typename Settles>
void settle_children(const Settles& settles, bool adopting) {
  if (trace::load(state->expected_count) == 0) return;
  const std::scoped_lock lock(state->expected_lock);
  for (ExpectedChild& slot : state->expected) {
    if (slot.creator == nullptr || !settles(slot)) continue;
    trace::Writer* writer = adopting ? recorder() : nullptr;
    if (writer != nullptr && slot.stored() != nullptr) adopt(*writer, slot.stored(), slot.entry);
    slot.creator = nullptr;
    trace::fetch_add(state->expected_count, -1U);
  }
}

void leave_group(bool is_void) {
  forget_wait_of_group();
  settle_grouped_creations(is_void);
}

void give_up_own_children() {
  settle_children([](const ExpectedChild& child) { return child.creator == &this_thread(); }, false);
}

// Success says nothing here: a non-blocking split or shrink returns it at once. Only the handle shows the end.
void receive_child(trace::Writer& writer, ncclComm_t parent, ncclComm_t* created, CommunicatorEntry child,
                   const ncclConfig_t* config) {
  child.group = group_named_in(writer, config);
  child.site = find_caller(writer).python.site;
  if (ncclComm_t handle = trace::load(*created)) {
    adopt(writer, handle, child);
  } else {
    expect_child(parent, created, child);
  }
}

// On entry, because these calls can block, and because the handle may name another communicator once they return.
void mark(ncclComm_t handle, CommunicatorState new_state, bool frees_handle) {
  if (inside_nccl || recorder() == nullptr) return;
  settle_children([&](const ExpectedChild& child) { return child.parent == handle || child.is(handle); }, false);
  CommunicatorEntry* entry = state->by_handle.get(key_of(handle));
  if (entry != nullptr && new_state == CommunicatorState::aborted) note_abort(*entry);
  if (entry != nullptr && entry->state == CommunicatorState::open) trace::store(entry->state, new_state);
  if (frees_handle) state->by_handle.erase(key_of(handle));
  if (new_state == CommunicatorState::aborted || frees_handle) note_no_longer_in_progress(handle);
}

// Runs a call that ends a communicator, which lives on if NCCL refuses.
template <typename Call>
ncclResult_t end(const Call& call, ncclComm_t handle, CommunicatorState new_state, bool frees_handle) {
  CommunicatorEntry* entry = inside_nccl || recorder() == nullptr ? nullptr : state->by_handle.get(key_of(handle));
  const CommunicatorState before = entry == nullptr ? CommunicatorState::unknown : trace::load(entry->state);
  mark(handle, new_state, frees_handle);
  const ncclResult_t result = call();
  if (entry != nullptr && was_refused(result)) {
    trace::store(entry->state, before);
    if (state->by_handle.get(key_of(handle)) == nullptr) state->by_handle.set(key_of(handle), entry);
  } else if (trace::Writer* writer = entry != nullptr && frees_handle ? recorder() : nullptr) {
    cuda::release_timelines(writer->ref_of(entry));
    retire_communicator(*writer, *entry);
  }
  return result;
}

// All of these wait for the communicator's work on the device, and all but revoke until its graphs are destroyed.
template <typename Call>
ncclResult_t tear_down(const Call& call, ncclComm_t handle, trace::WaitKind kind) {
  using trace::WaitKind;
  const CommunicatorState new_state =
      kind == WaitKind::abort || kind == WaitKind::revoke ? CommunicatorState::aborted : CommunicatorState::closed;
  const bool frees_handle = kind == WaitKind::destroy || kind == WaitKind::abort;
  trace::Writer* writer = inside_nccl ? nullptr : recorder();
  CommunicatorEntry* entry = writer == nullptr ? nullptr : state->by_handle.get(key_of(handle));
  if (entry == nullptr) return end(call, handle, new_state, frees_handle);
  entry->closing_site = read_whole_python_stack(*writer).site;
  if (kind != WaitKind::revoke) cuda::look_for_live_graph(*entry);
  const trace::Wait wait{.subject = writer->ref_of(entry), .kind = kind};
  const ScopedUnfinishedExit exiting(writer->header());
  ScopedWait waiting(*writer, wait);
  waiting.succeeded();  // an error from here is no peer's
  const ncclResult_t result = end(call, handle, new_state, frees_handle);
  if (accepted(result)) expect_late_wait(*writer, wait, frees_handle ? nullptr : handle);
  return result;
}

template <typename... Args>
ncclResult_t meet(const char* function, Real<ncclComm_t, Args...> real, ncclComm_t handle,
                  std::type_identity_t<Args>... arguments) {
  trace::Writer* writer = inside_nccl ? nullptr : recorder();
  const trace::CommunicatorEntry* communicator = writer == nullptr ? nullptr : communicator_of(*writer, handle);
  const auto call = [&] { return forward(real, handle, arguments...); };
  if (communicator == nullptr) return call();
  const std::uint64_t key =
      communicator->identity == 0 ? 0 : trace::Hash().add(function).add(communicator->identity).value();
  return create(
      *writer, call, function, &handle,
      {.key = key, .parent = writer->ref_of(communicator), .rank = communicator->rank, .size = communicator->size},
      trace::CreationKind::host_barrier);
}

}  // namespace

trace::Ref group_named(trace::Writer& writer, const char* name) {
  if (name == nullptr) return 0;
  const std::string_view text = name;
  const std::size_t colon = text.rfind(':');
  const std::string_view description = colon == std::string_view::npos ? "" : text.substr(0, colon);
  return writer.ref_of(
      &writer.add(trace::GroupEntry{intern(writer, text.substr(colon + 1)), intern(writer, description)}));
}

bool ask(const char* query, ncclComm_t handle, int& answer) {
  const Unnoticed unnoticed;
  const auto real = reinterpret_cast<Real<ncclComm_t, int*>>(find_beside(running_target, query, kLibrary));
  return real != nullptr && forward(real, handle, &answer) == ncclSuccess;
}

// The program may have watched its variable instead of polling.
[[gnu::cold, gnu::noinline]] static CommunicatorEntry* find_new_communicator(trace::Writer& writer, ncclComm_t handle) {
  settle_children([&](const ExpectedChild& child) { return child.is(handle); }, true);
  if (CommunicatorEntry* entry = state->by_handle.get(key_of(handle))) return entry;
  record_notice("calls on an NCCL communicator whose creation was not seen are not matched");
  return &adopt(writer, handle, {.rank = trace::kNoRank});
}

CommunicatorEntry* communicator_of(trace::Writer& writer, ncclComm_t handle) {
  if (handle == nullptr) return nullptr;
  CommunicatorEntry* entry = state->by_handle.get(key_of(handle));
  return entry != nullptr ? entry : find_new_communicator(writer, handle);
}

void note_unrecorded_waits(ncclComm_t handle) {
  CommunicatorEntry* entry = inside_nccl || recorder() == nullptr ? nullptr : state->by_handle.get(key_of(handle));
  if (entry != nullptr) trace::store(entry->has_unrecorded_waits, 1);
}

void adopt_finished_children() {
  settle_children(
      [](const ExpectedChild& child) { return child.creator == &this_thread() && child.stored() != nullptr; }, true);
}

ncclResult_t end_group_of_children(Real<> real) {
  if (inside_nccl) return group_end(real);
  std::optional<ScopedWait> wait;
  if (trace::Writer* writer = wait_of_group() ? recorder() : nullptr) wait.emplace(*writer, *wait_of_group());
  const ncclResult_t result = group_end(real);
  if (wait && (accepted(result) || was_refused(result))) wait->succeeded();
  if (!is_in_group()) leave_group(was_refused(result));
  if (!accepted(result)) give_up_own_children();
  return result;
}

ncclResult_t simulate_group_of_children(Real<void*> real, void* information) {
  const ncclResult_t result = group_simulate_end(real, information);
  if (!inside_nccl && !is_in_group()) leave_group(true);
  if (!inside_nccl) give_up_own_children();
  return result;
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
  trace::Writer* writer = inside_nccl || parent == nullptr ? nullptr : recorder();
  if (writer == nullptr) return call();
  const CommunicatorEntry& origin = *communicator_of(*writer, parent);
  const ncclResult_t result =
      create(*writer, call, "ncclCommSplit", &parent,
             {.key = origin.identity, .parent = writer->ref_of(&origin), .rank = origin.rank, .size = origin.size});
  if (was_refused(result)) return result;
  const CommunicatorEntry child = child_of(*writer, origin, trace::Hash().add("split"), color);
  constexpr int kNoColor = -1;  // such a call counts, and creates nothing
  if (accepted(result) && color != kNoColor && created != nullptr)
    receive_child(*writer, parent, created, child, config);
  return result;
}

ncclResult_t shrink(Real<ncclComm_t, int*, int, ncclComm_t*, ncclConfig_t*, int> real, ncclComm_t parent, int* excluded,
                    int excluded_count, ncclComm_t* created, ncclConfig_t* config, int flags) {
  const auto call = [&] { return forward(real, parent, excluded, excluded_count, created, config, flags); };
  const bool is_valid = parent != nullptr && excluded != nullptr && excluded_count > 0 && created != nullptr;
  trace::Writer* writer = inside_nccl || !is_valid ? nullptr : recorder();
  if (writer == nullptr) return call();
  const CommunicatorEntry& origin = *communicator_of(*writer, parent);
  const auto wait = [&] { return create(*writer, call, "ncclCommShrink", &parent); };
  constexpr unsigned kAbortsParent = 1;  // NCCL_SHRINK_ABORT
  const bool aborts = (static_cast<unsigned>(flags) & kAbortsParent) != 0;
  const ncclResult_t result = aborts ? end(wait, parent, CommunicatorState::aborted, false) : wait();
  if (was_refused(result)) return result;
  std::vector<int> ranks(excluded, excluded + excluded_count);
  std::ranges::sort(ranks);
  trace::Hash how = trace::Hash().add("shrink");
  for (const int rank : ranks) how.add(rank);
  const CommunicatorEntry child = child_of(*writer, origin, how);
  if (accepted(result)) receive_child(*writer, parent, created, child, config);
  return result;
}

// Old members need not have the id and new ones have no parent, so a member that has both links the two identities.
ncclResult_t grow(Real<ncclComm_t, int, const ncclUniqueId*, int, ncclComm_t*, ncclConfig_t*> real, ncclComm_t parent,
                  int size, const ncclUniqueId* id, int rank, ncclComm_t* created, ncclConfig_t* config) {
  const auto call = [&] { return forward(real, parent, size, id, rank, created, config); };
  if (parent == nullptr && id != nullptr) return init(call, created, {id, 1}, size, rank, config);
  trace::Writer* writer = inside_nccl || parent == nullptr ? nullptr : recorder();
  if (writer == nullptr) return call();
  const CommunicatorEntry& origin = *communicator_of(*writer, parent);
  const ncclResult_t result = create(*writer, call, "ncclCommGrow", created);
  if (was_refused(result)) return result;
  // The handle is there on return, but may be in progress, so rank and size must not be asked of it.
  CommunicatorEntry child = child_of(*writer, origin, trace::Hash().add("grow"));
  child.rank = origin.rank;
  child.size = size;
  if (id != nullptr) child.alias = identity_from_ids({id, 1}, size, child.rank);
  if (accepted(result) && created != nullptr) receive_child(*writer, parent, created, child, config);
  return result;
}

ncclResult_t finalize(Real<ncclComm_t> real, ncclComm_t handle) {
  return tear_down([&] { return forward(real, handle); }, handle, trace::WaitKind::finalize);
}

ncclResult_t destroy(Real<ncclComm_t> real, ncclComm_t handle) {
  return tear_down([&] { return forward(real, handle); }, handle, trace::WaitKind::destroy);
}

ncclResult_t abort(Real<ncclComm_t> real, ncclComm_t handle) {
  return tear_down([&] { return forward(real, handle); }, handle, trace::WaitKind::abort);
}

ncclResult_t revoke(Real<ncclComm_t, int> real, ncclComm_t handle, int flags) {
  return tear_down([&] { return forward(real, handle, flags); }, handle, trace::WaitKind::revoke);
}

ncclResult_t get_async_error(Real<ncclComm_t, ncclResult_t*> real, ncclComm_t handle, ncclResult_t* error) {
  const ncclResult_t result = forward(real, handle, error);
  if (result != ncclSuccess) return result;
  if (*error == ncclInProgress) {
    if (!inside_nccl) note_still_in_progress(handle);
    return result;
  }
  note_no_longer_in_progress(handle);
  // NCCL polls as each call begins, and returns what it finds. Invalid usage would then pass for a refusal of that
  // call.
  if (inside_nccl && *error != ncclInvalidUsage) return result;
  if (CommunicatorEntry* entry = recorder() == nullptr ? nullptr : state->by_handle.get(key_of(handle)))
    note_poll(*entry, *error);
  if (inside_nccl) return result;
  settle_children(
      [&](const ExpectedChild& child) {
        return child.is(handle) || (child.parent == handle && (child.stored() != nullptr || *error != ncclSuccess));
      },
      *error == ncclSuccess);
  return result;
}

ncclResult_t register_window(Real<ncclComm_t, void*, std::size_t, void*, int> real, ncclComm_t handle, void* buffer,
                             std::size_t bytes, void* window, int flags) {
  const ncclResult_t result = meet("ncclCommWindowRegister", real, handle, buffer, bytes, window, flags);
  if (accepted(result)) note_unrecorded_waits(handle);
  return result;
}

ncclResult_t create_device_communicator(Real<ncclComm_t, const void*, void*> real, ncclComm_t handle,
                                        const void* requirements, void* created) {
  const ncclResult_t result = meet("ncclDevCommCreate", real, handle, requirements, created);
  if (accepted(result)) note_unrecorded_waits(handle);
  return result;
}

ncclResult_t suspend(Real<ncclComm_t, int> real, ncclComm_t handle, int flags) {
  constexpr unsigned kSuspendsMemory = 1;  // NCCL_SUSPEND_MEM; without it the call does nothing
  if ((static_cast<unsigned>(flags) & kSuspendsMemory) == 0) return forward(real, handle, flags);
  return meet("ncclCommSuspend", real, handle, flags);
}

ncclResult_t resume(Real<ncclComm_t> real, ncclComm_t handle) { return meet("ncclCommResume", real, handle); }

}  // namespace whyhang::interpose::nccl
