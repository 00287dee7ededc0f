#include "attach/torch/groups.h"

#include <algorithm>
#include <chrono>
#include "analyzer/ingest/common/torch_names.h"
#include "analyzer/ingest/io/limits.h"

namespace whyhang::attach {
namespace {

constexpr std::string_view kDistributedModule = "torch.distributed.distributed_c10d";
constexpr int kDeepestWrapping = 8;

std::uint16_t port_of_store(NativeObjects& native, Address store) {
  for (int depth = 0; depth < kDeepestWrapping && native.is_a(store, "PrefixStore"); ++depth)
    store = native.memory().pointer(store + native.layout().prefix_store_inner);
  return native.is_a(store, "TCPStore") ? native.memory().read<std::uint16_t>(store + native.layout().tcp_store_port)
                                        : 0;
}

// Gloo's classes are named like "AsyncAllreduceCUDAWork".
trace::Operation operation_of_gloo_work(const std::string& class_name) {
  constexpr std::string_view kOpening = "Async";
  const std::size_t start = class_name.find(kOpening);
  if (start == std::string::npos) return {};
  const std::string rest = class_name.substr(start + kOpening.size());
  return operation_named(rest.substr(0, std::min(rest.find("CUDA"), rest.find("Work"))));
}

// Its unfinished collectives are taken for the latest. Two may be in progress, in an order that only later versions
// keep.
void read_gloo(NativeObjects& native, Address gloo, GroupBackend& backend) {
  Memory& memory = native.memory();
  const TorchLayout& layout = native.layout();
  std::vector<Address> works = native.words_of_vector(gloo + layout.gloo_in_progress);
  std::erase(works, 0);
  const bool is_ordered = works.size() < 2 || layout.gloo_work_sequence >= 0;
  if (layout.gloo_work_sequence >= 0)
    std::ranges::sort(works, {},
                      [&](Address work) { return memory.read<std::uint64_t>(work + layout.gloo_work_sequence); });
  std::ranges::copy(native.words_of_deque(gloo + layout.gloo_queue), std::back_inserter(works));
  backend.conditions.emplace();
  for (const Address work : works) backend.conditions->push_back(work + layout.work_condition);
  if (backend.is_hooked) return;
  backend.collectives = memory.read<std::uint32_t>(gloo + layout.gloo_collectives);
  expect(works.size() <= backend.collectives);
  for (std::uint64_t index = backend.collectives - works.size(); const Address work : works) {
    backend.calls.push_back({.identity = trace::Hash().add(index).value(),
                             .signature = {.operation = operation_of_gloo_work(native.class_of(work))},
                             .index = index});
    ++index;
  }
  const auto differ = [](const GroupCall& one, const GroupCall& other) { return one.signature != other.signature; };
  if (!is_ordered && std::ranges::adjacent_find(backend.calls, differ) != backend.calls.end()) backend.calls.clear();
}

// By c10d::OpType.
trace::Operation operation_of_type(std::uint8_t type) {
  using enum trace::Operation;
  constexpr std::array kOperations{broadcast,  all_reduce, all_reduce, reduce,         all_gather,    all_gather,
                                   all_gather, gather,     scatter,    reduce_scatter, all_to_all,    all_to_all,
                                   send,       recv,       recv,       barrier,        reduce_scatter};
  return type < kOperations.size() ? kOperations[type] : unknown;
}

// The watchdog lists the calls that it has not seen finish.
GroupBackend read_nccl(NativeObjects& native, Address nccl) {
  constexpr int kFirstThatCountsTransfersApart = 4;
  Memory& memory = native.memory();
  const TorchLayout& layout = native.layout();
  GroupBackend backend{trace::Backend::nccl,
                       layout.minor_version >= kFirstThatCountsTransfersApart && layout.nccl_works >= 0};
  if (!backend.is_counted) return backend;
  backend.collectives = memory.read<std::uint64_t>(nccl + layout.nccl_collectives);
  const std::uint64_t steady_to_unix = unix_time_ns() - std::chrono::steady_clock::now().time_since_epoch().count();
  for (const Address work : native.in_list(nccl + layout.nccl_works)) {
    expect(native.is_a(work, "WorkNCCL"));
    const auto started_ns = memory.read<std::uint64_t>(work + layout.nccl_work_start);
    const GroupCall call{
        .identity = started_ns,
        .signature = {.operation = operation_of_type(memory.read<std::uint8_t>(work + layout.work_operation))},
        .index = memory.read<std::uint64_t>(work + layout.nccl_work_sequence) - 1,
        .is_on_device = true,
        .made_unix_time_ns = started_ns + steady_to_unix};
    if (call.signature.operation != trace::Operation::unknown) backend.calls.push_back(call);
  }
  return backend;
}

// Where Gloo has a status of its own, it also records its calls by itself.
void read_group(NativeObjects& native, TorchGroup& group, Address hook) {
  Memory& memory = native.memory();
  const TorchLayout& layout = native.layout();
  GroupBackend hooked{.is_hooked = true,
                      .collectives = hook == 0 ? 0 : memory.read<std::uint64_t>(hook + layout.hook_collectives)};
  bool is_any_hooked = false;
  std::set<Address> seen;
  group.backends.clear();
  for (const Address element : native.in_hash_table(group.native + layout.group_backends)) {
    Address backend = memory.pointer(element + sizeof(Address));
    if (native.is_a(backend, "ProcessGroupWrapper") && layout.wrapper_inner >= 0)
      backend = memory.pointer(backend + layout.wrapper_inner);
    if (!seen.insert(backend).second) continue;
    expect(memory.read<std::int32_t>(backend + layout.backend_rank) == group.rank &&
           memory.read<std::int32_t>(backend + layout.backend_size) == group.size);
    if (layout.backend_description >= 0) group.description = native.text(backend + layout.backend_description);
    const std::string name = native.class_of(backend);
    const bool is_gloo = name == "N4c10d16ProcessGroupGlooE";
    const bool is_nccl = name.find("ProcessGroupNCCL") != std::string::npos;
    if (name == "N4c10d16ProcessGroupNCCLE") {
      group.backends.push_back(read_nccl(native, backend));
    } else if (is_gloo && (hook == 0 || layout.gloo_status >= 0)) {
      read_gloo(native, backend, group.backends.emplace_back(GroupBackend{trace::Backend::gloo}));
    } else if (hook != 0) {
      is_any_hooked = true;
      if (is_gloo) read_gloo(native, backend, hooked);
      hooked.kind = std::max(hooked.kind, is_nccl   ? trace::Backend::nccl
                                          : is_gloo ? trace::Backend::gloo
                                                    : trace::Backend::unknown);
    } else {
      group.backends.push_back({is_nccl ? trace::Backend::nccl : trace::Backend::unknown, false});
    }
  }
  if (is_any_hooked) group.backends.push_back(std::move(hooked));
}

}  // namespace

std::optional<std::int32_t> TorchGroup::place_of(std::int64_t global_rank) const {
  const std::int64_t place = is_default ? global_rank : std::ranges::find(ranks, global_rank) - ranks.begin();
  return place >= 0 && place < size ? std::optional(static_cast<std::int32_t>(place)) : std::nullopt;
}

std::vector<TorchGroup> list_groups(Interpreter& python) {
  Objects& objects = python.objects();
  const std::vector<Item> globals = python.module(kDistributedModule);
  const Address default_group = objects.attribute(objects.find(globals, "_world"), "_default_pg");
  const std::vector<Item> members = objects.items(objects.find(globals, "_pg_group_ranks"));
  std::vector<TorchGroup> groups;
  for (const auto& [object, name] : objects.items(objects.find(globals, "_pg_names"))) {
    objects.memory().spend(members.size());
    const auto own = std::ranges::find(members, object, &Item::key);
    if (own == members.end()) continue;  // it is still being made
    const std::vector<Item> places = objects.items(own->value);
    if (places.empty() || std::ssize(places) > kMaxRanks) continue;
    TorchGroup& group = groups.emplace_back(TorchGroup{.object = object,
                                                       .name = objects.text(name),
                                                       .is_default = object == default_group,
                                                       .size = static_cast<std::int32_t>(places.size()),
                                                       .backends = {{.is_counted = false}}});
    if (group.is_default) continue;
    for (const Item& place : places) group.ranks.push_back(objects.integer(place.key).value_or(0));
  }
  return groups;
}

std::set<Address> read_backends(Interpreter& python, NativeObjects& native, std::vector<TorchGroup>& groups) {
  Objects& objects = python.objects();
  Memory& memory = native.memory();
  const TorchLayout& layout = native.layout();
  const std::vector<Item> hooks = objects.items(
      objects.attribute(objects.find(python.module(kDistributedModule), "_world"), "_pg_flight_recorder_hooks"));
  std::set<Address> recorders;
  for (TorchGroup& group : groups) {
    group.native = objects.bound_object(group.object);
    group.rank = memory.read<std::int32_t>(group.native + layout.group_rank);
    expect(native.is_a(group.native, "ProcessGroup") && group.rank >= 0 && group.rank < group.size &&
           memory.read<std::int32_t>(group.native + layout.group_size) == group.size);
    group.store_port = port_of_store(native, memory.pointer(group.native + layout.group_store));
    memory.spend(hooks.size());
    const auto own = std::ranges::find(hooks, group.object, &Item::key);
    const Address hook = own == hooks.end() || layout.hook_targets < 0 ? 0 : objects.bound_object(own->value);
    for (const Address element : hook == 0 ? std::vector<Address>() : native.in_map(hook + layout.hook_targets))
      recorders.insert(memory.pointer(element + sizeof(Address) + layout.target_recorder));
    read_group(native, group, hook);
  }
  return recorders;
}

}  // namespace whyhang::attach
