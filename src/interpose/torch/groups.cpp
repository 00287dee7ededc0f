#include "interpose/torch/groups.h"

#include <utility>

#include "interpose/calls/threads.h"
#include "interpose/calls/worlds.h"
#include "interpose/lifecycle/lifecycle.h"
#include "interpose/os/fork_local.h"
#include "interpose/python/exceptions.h"
#include "interpose/python/stack.h"
#include "interpose/recorder/table_space.h"
#include "interpose/torch/abi.h"
#include "interpose/torch/adapter.h"
#include "interpose/torch/hooks.h"
#include "interpose/torch/wrappers.h"
#include "trace/entries.h"

namespace whyhang::interpose::torch {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local Group latest{};

// What describe_group returns, and the fields of `Store` in python/_whyhang_worlds.py.
enum GroupField : std::uint8_t { kName, kDescription, kRanks, kIsFake, kStore, kIsLaterBackend };
enum StoreField : std::uint8_t { kStoreName, kStoreHost, kIsOfDefaultGroup };

// The group that has a whole world.
struct MainGroup {
  trace::Ref entry;
  trace::Ref world;
  std::uint64_t key;  // of the store, the rank and the size
};

struct Groups {
  MainGroup announced;  // it has no backend yet
  MainGroup latest;
};
ForkLocal<Groups> groups;
EntryCache<Group, 4096> by_name;

std::uint64_t key_of_world(const Value& store, std::int32_t rank, std::int32_t size) {
  return trace::Hash().add(store[kStoreName].text).add(store[kIsOfDefaultGroup].number).add(rank).add(size).value();
}

MainGroup add_main_group(trace::Writer& writer, const Value& store, std::int32_t rank, std::int32_t size) {
  const bool is_default = store[kIsOfDefaultGroup].number != 0;
  const trace::Ref world =
      join_world(writer, {.store = trace::Hash().add(store[kStoreName].text).value(),
                          .address = trace::Hash().add(store[kStoreHost].text).value(),
                          .rank = rank,
                          .size = size,
                          .kind = is_default ? trace::WorldKind::default_group : trace::WorldKind::other_group});
  const trace::GroupEntry entry{is_default ? intern(writer, "0") : 0, is_default ? intern(writer, "default_pg") : 0, 0,
                                find_caller(writer).python.site, world};
  return {writer.ref_of(&writer.add(entry)), world, key_of_world(store, rank, size)};
}

// A group has a backend for each type of device. They are built one after another, around one ProcessGroup.
MainGroup main_group_for(trace::Writer& writer, const Value& group, std::int32_t rank, std::int32_t size) {
  if (group[kIsLaterBackend].number != 0 && groups->latest.entry != 0) return groups->latest;
  const MainGroup announced = std::exchange(groups->announced, {});
  const bool was_announced = announced.entry != 0 && announced.key == key_of_world(group[kStore], rank, size);
  groups->latest = was_announced ? announced : add_main_group(writer, group[kStore], rank, size);
  if (auto* entry = writer.entry_at<trace::GroupEntry>(groups->latest.entry)) {
    trace::store(entry->name, intern(writer, group[kName].text));
    trace::store(entry->description, intern(writer, group[kDescription].text));
  }
  return groups->latest;
}

}  // namespace

Group group_named(std::string_view name) { return by_name.get(trace::Hash().add(name).value()); }

trace::Ref announce_main_group(trace::Writer& writer, const Value& store, std::int32_t rank, std::int32_t size) {
  if (groups->announced.key != key_of_world(store, rank, size))  // a second attempt is still the same group
    groups->announced = add_main_group(writer, store, rank, size);
  return groups->announced.entry;
}

Group latest_group() { return latest; }

void await_retry_of(const Group& group) {
  if (group.entry != 0 && group.entry == groups->latest.entry) groups->announced = groups->latest;
}

void construct_backend(void (*real)(void*, int, int), void* backend, int rank, int size) {
  real(backend, rank, size);
  latest = {};
  const Value group = adapter.call(AdapterFunction::describe_group);
  trace::Writer* writer = group[kIsFake].number != 0 ? nullptr : start_recording();
  if (writer == nullptr) return;
  record_missing_torch_hooks();
  adapter.learn_opcodes();
  watch_exceptions();
  set_module_readers({find_module, note_reduction_of_unit});
  adapter.call(AdapterFunction::patch_frameworks);
  if (group.items.empty()) {
    if (is_called_from("/distributed/distributed_c10d.py"))
      record_notice("the names and members of process groups are not seen in this version of PyTorch");
    return;
  }

  make_room(*writer);
  const std::vector<std::uint32_t> ranks = group[kRanks].numbers();
  trace::Hash key = trace::Hash().add(group[kName].text).add(size);
  for (const std::uint32_t member : ranks) key.add(member);
  const MainGroup main =
      ranks.empty() ? main_group_for(*writer, group, rank, size) : MainGroup{.world = default_world()};
  const trace::Ref entry = ranks.empty()
                               ? main.entry
                               : writer->ref_of(&writer->add(trace::GroupEntry{
                                     intern(*writer, group[kName].text), intern(*writer, group[kDescription].text),
                                     writer->add_numbers(ranks), find_caller(*writer).python.site, main.world}));
  latest = {entry, key.value(), rank, size, main.world};
  if (creation_awaiting_group != nullptr) creation_awaiting_group->set_group(entry);
  by_name.set(trace::Hash().add(group[kName].text).value(), latest);
}

}  // namespace whyhang::interpose::torch
