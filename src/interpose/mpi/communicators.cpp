#include "interpose/mpi/communicators.h"

#include <numeric>
#include <vector>

#include "interpose/calls/worlds.h"
#include "interpose/lifecycle/lifecycle.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/growing_map.h"
#include "interpose/os/scoped.h"

namespace whyhang::interpose::mpi {
namespace {

struct World {
  GrowingMap<Communicator*, 2048> by_handle;
  trace::Ref entry;
  std::uint64_t users;
  // MPI_Finalize waits for all ranks, and is no call of MPI_COMM_WORLD: it counts in a communicator of its own.
  trace::CommunicatorEntry* for_finalize;
};
ForkLocal<World> world;

struct Finalizing {
  Caller caller;
  std::optional<BlockingCall> call;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Finalizing* finalizing = nullptr;

std::uint64_t key_of_handle(Word handle) { return trace::Hash().add(handle).value(); }

// Where any thread may call MPI at any time, one that has not done so yet may end a wait.
std::uint64_t possible_users(trace::Writer& writer) {
  int level = 0;
  library.query_thread(&level);
  const trace::ThreadEntry* main = calling_thread(writer);
  const bool is_main_alone = level < library.thread_serialized && main != nullptr;
  return std::uint64_t{1} << (is_main_alone ? main->slot : trace::kPassingThreadSlot);
}

// MPI_Finalize first deletes the attributes of MPI_COMM_SELF, from the newest, and libraries make their last calls from
// there. Ours is the oldest.
int on_last_attribute(Word /*communicator*/, int /*key*/, void* /*value*/, void* /*state*/) {
  trace::Writer* writer = recorder();
  if (writer == nullptr || finalizing == nullptr) return kSuccess;
  const trace::Record record{.kind = trace::RecordKind::call,
                             .signature = {.operation = trace::Operation::barrier},
                             .function = intern_constant(*writer, "MPI_Finalize")};
  finalizing->call.emplace(*writer, *world->for_finalize, record, finalizing->caller);
  world->by_handle.erase_if([](const Communicator* communicator) {
    communicator->entry().closing_site = finalizing->caller.python.site;
    trace::store(communicator->entry().state, trace::CommunicatorState::closed);
    return true;
  });
  return kSuccess;
}

void watch_for_last_attribute() {
  const auto copy_nothing = [](Word, int, void*, void*, void*, int* is_copied) { return *is_copied = kSuccess; };
  int key = 0;
  if (library.create_key(copy_nothing, on_last_attribute, &key, nullptr) == kSuccess)
    library.set_attribute(library.self, key, nullptr);
}

// Without an identity. Its size is zero if it is not to be recorded.
trace::CommunicatorEntry describe(trace::Writer& writer, const RedirectedCall& call, Word handle) {
  trace::CommunicatorEntry entry{.site = find_caller_at(writer, call.return_address).python.site};
  int is_inter = 0;
  if (handle == library.null_communicator || library.is_inter(handle, &is_inter) != kSuccess || is_inter != 0)
    return entry;
  library.rank(handle, &entry.rank);
  library.size(handle, &entry.size);
  return entry;
}

trace::Hash hash_of_members(Word handle, Word parent, std::int32_t size) {
  std::vector<int> own(size);
  std::vector<int> in_parent(size);
  std::iota(own.begin(), own.end(), 0);
  Word group = 0;
  Word parents_group = 0;
  library.group(handle, &group);
  library.group(parent, &parents_group);
  library.translate_ranks(group, size, own.data(), parents_group, in_parent.data());
  library.free_group(&group);
  library.free_group(&parents_group);
  trace::Hash hash;
  for (const int rank : in_parent) hash.add(rank);
  return hash;
}

}  // namespace

Communicator* Communicator::find(Word handle) {
  Communicator* communicator = world->by_handle.get(key_of_handle(handle));
  if (communicator != nullptr) trace::fetch_add(communicator->references_, 1);
  return communicator;
}

void Communicator::adopt(trace::Writer& writer, Word handle, trace::CommunicatorEntry entry) {
  if (entry.size < 2) return;
  entry.backend = trace::Backend::mpi;
  entry.users = world->users;
  entry.world = world->entry;
  world->by_handle.set(key_of_handle(handle), new Communicator(add_communicator(writer, entry)));
}

void Communicator::release(trace::Writer& writer) {
  if (trace::fetch_add(references_, -1U) != 1) return;
  trace::store(entry_.state, trace::CommunicatorState::closed);
  retire_communicator(writer, entry_);
  delete this;
}

void adopt_world(trace::Writer& writer, int rank, int size, trace::Ref site) {
  const trace::Hash key = trace::Hash().add("MPI");
  const bool is_first = trace::load(writer.header().latest_world) == 0;
  world->entry =
      join_world(writer, {.store = key.value(), .rank = rank, .size = size, .kind = trace::WorldKind::communicator});
  if (is_first) {
    trace::store(writer.header().rank, rank);
    trace::store(writer.header().world_size, size);
  }
  world->users = possible_users(writer);
  trace::CommunicatorEntry entry{.identity = key.value(),
                                 .users = std::uint64_t{1} << find_caller(writer).slot(),
                                 .site = site,
                                 .rank = rank,
                                 .size = size,
                                 .backend = trace::Backend::mpi,
                                 .world = world->entry,
                                 .name = intern(writer, "MPI_COMM_WORLD")};
  Communicator::adopt(writer, library.world, entry);
  entry.identity = trace::Hash(key).add("finalize").value();
  world->for_finalize = &add_communicator(writer, entry);
  watch_for_last_attribute();
}

// One call may return communicators of different members, which their first tells apart.
void adopt_child(trace::Writer& writer, const RedirectedCall& call, const Communicator& parent, std::uint64_t index) {
  const Word handle = library.handle_at(call.get<const void*>('n'));
  const bool is_unfinished_copy = call.has('q');  // it must not be asked about yet
  trace::CommunicatorEntry entry =
      describe(writer, call, is_unfinished_copy ? library.handle(call.get<Word>('m')) : handle);
  if (entry.size == 0) return;
  const std::int32_t first = is_unfinished_copy ? 0 : library.world_rank_of_first(handle);
  entry.identity = trace::Hash().add(parent.entry().identity).add(index).add(first).value();
  Communicator::adopt(writer, handle, entry);
}

// Only the new members call it, so it has no place among the parent's collectives.
void create_from_group(trace::Writer& writer, RedirectedCall& call) {
  const Word parents_handle = library.handle(call.get<Word>('m'));
  wait_unmatched(writer, call);
  Communicator* parent = call.forward() == kSuccess ? Communicator::find(parents_handle) : nullptr;
  if (parent == nullptr) return;
  const Word handle = library.handle_at(call.get<const void*>('n'));
  if (trace::CommunicatorEntry entry = describe(writer, call, handle); entry.size > 1) {
    trace::Hash key = hash_of_members(handle, parents_handle, entry.size);
    entry.identity = nth_in_world(key.add(parent->entry().identity).add(call.get<int>('g')), world->entry);
    Communicator::adopt(writer, handle, entry);
  }
  parent->release(writer);
}

// Callbacks of its attributes may still use it, and afterwards another thread may get the same handle.
void free_communicator(trace::Writer& writer, RedirectedCall& call) {
  const auto* place = call.get<const void*>('n');
  const std::uint64_t key = key_of_handle(place == nullptr ? 0 : library.handle_at(place));
  Communicator* communicator = world->by_handle.get(key);
  wait_unmatched(writer, call);
  if (communicator == nullptr || call.forward() != kSuccess) return;
  if (world->by_handle.get(key) == communicator) world->by_handle.erase(key);
  communicator->entry().closing_site = find_caller_at(writer, call.return_address).python.site;
  communicator->release(writer);
}

void finalize(trace::Writer& writer, RedirectedCall& call) {
  const ScopedUnfinishedExit unfinished(writer.header());
  Finalizing now{find_caller_at(writer, call.return_address)};
  const ScopedValue known(finalizing, &now);
  call.forward();
  if (now.call) now.call->succeeded();
}

void wait_unmatched(trace::Writer& writer, RedirectedCall& call) {
  ScopedWaitForCalls wait(writer, find_caller_at(writer, call.return_address), {});
  call.forward();
  wait.succeeded();
}

}  // namespace whyhang::interpose::mpi
