#include "interpose/torch/reducer.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>

#include "interpose/calls/worlds.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/growing_map.h"
#include "interpose/os/scoped.h"
#include "interpose/recorder/recorder.h"
#include "interpose/recorder/table_space.h"
#include "interpose/torch/adapter.h"
#include "interpose/torch/wrappers.h"

namespace whyhang::interpose::torch::ddp {
namespace {

struct LiveReplica {
  const void* reducer;  // null in a free slot
  Replica* replica;
};

// The next model in the slot gets these, since other parameters may still point at them.
struct WatchedParameters {
  WatchedParameter* first;
  std::size_t count;
  std::size_t capacity;
};

constexpr std::size_t kMaxLiveReplicas = 256;

struct State {
  std::uint32_t slots_used;
  std::uint32_t adapter_keys;
  std::array<LiveReplica, kMaxLiveReplicas> live;
  GrowingMap<WatchedParameter*, 32768> parameters;
  std::array<WatchedParameters, kMaxLiveReplicas> watched;
  // Each is freed only after so many others, as another thread's backward may be looking at it.
  std::array<Replica*, 256> destroyed;
  std::uint32_t destroyed_count;
};
ForkLocal<State> state;

// Whether an error in a gradient hook came from marking a parameter, which may also launch a bucket.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool marking_raised = false;
// A Reducer that was not adopted when it was built must not be later, with its first steps missing.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_rebuilding = false;

std::span<LiveReplica> live_replicas() { return std::span(state->live).first(trace::load(state->slots_used)); }

LiveReplica* slot_of(const void* reducer) {
  for (LiveReplica& slot : live_replicas()) {
    if (trace::load(slot.reducer) == reducer) return &slot;
  }
  return nullptr;
}

// For the hooks that run for each parameter. They add nothing to the trace, so they need not ask whether it has given
// up.
[[gnu::always_inline, gnu::flatten]] inline Replica* known_replica_of(const void* reducer) {
  const LiveReplica* slot = slot_of(reducer);
  return slot == nullptr ? nullptr : slot->replica;
}

Replica* replica_of(const void* reducer) { return recorder() == nullptr ? nullptr : known_replica_of(reducer); }

LiveReplica* claim_slot(const void* reducer) {
  for (std::uint32_t index = 0; index < state->live.size(); ++index) {
    const void* free = nullptr;
    if (!trace::compare_exchange(state->live[index].reducer, free, reducer)) continue;
    std::uint32_t used = trace::load(state->slots_used);
    while (used <= index && !trace::compare_exchange(state->slots_used, used, index + 1)) {
    }
    return &state->live[index];
  }
  record_notice("DDP wrappers beyond the first 256 that are alive at once are not seen");
  return nullptr;
}

WatchedParameters& watched_in(const LiveReplica& slot) { return state->watched[&slot - state->live.data()]; }

void watch_parameters(LiveReplica& slot, const std::vector<Value>& tensors) {
  Replica& replica = *slot.replica;
  WatchedParameters& watched = watched_in(slot);
  watched.count = std::min(tensors.size(), replica.parameter_count());
  if (watched.count > watched.capacity) {
    watched.capacity = std::bit_ceil(watched.count);
    watched.first = new WatchedParameter[watched.capacity]{};
  }
  for (std::size_t index = 0; index < watched.count; ++index) {
    const auto* tensor = reinterpret_cast<const void*>(tensors[index].number);
    WatchedParameter& parameter = watched.first[index];
    parameter = {nullptr, &replica, &replica.parameter(index), &parameter, &slot.replica};
    trace::store(parameter.tensor, tensor);
    if (WatchedParameter* earlier = state->parameters.get(key_of(tensor))) {
      trace::store(earlier->tensor, nullptr);
      earlier->replica->share_parameters();
      replica.share_parameters();
    }
    state->parameters.set(key_of(tensor), &parameter);
    replica.parameter(index).use_is_watched = 1;
  }
}

void forget_replica(LiveReplica& slot) {
  Replica* replica = std::atomic_ref(slot.replica).exchange(nullptr);
  if (replica == nullptr) return;
  const WatchedParameters& watched = watched_in(slot);
  for (WatchedParameter& parameter : std::span(watched.first, watched.count)) {
    if (const void* tensor = std::atomic_ref(parameter.tensor).exchange(nullptr))
      state->parameters.erase(key_of(tensor));
  }
  retire(replica->writer(), replica->ref());
  const std::uint32_t place = trace::fetch_add(state->destroyed_count, 1) % state->destroyed.size();
  delete std::atomic_ref(state->destroyed[place]).exchange(replica);
}

void adopt(trace::Writer& writer, const void* reducer, const Buckets& buckets) {
  const std::size_t parameters = count_parameters(buckets);
  adopt_python_reducer(writer, parameters);
  const std::int64_t key = trace::fetch_add(state->adapter_keys, 1);
  const Value description = adapter.call(AdapterFunction::adopt_model, {key});
  const std::uint64_t identity = identify_model(description);  // it counts, whether or not it is recorded
  LiveReplica* slot = make_room_for_model(writer, parameters, description[kNames]) ? claim_slot(reducer) : nullptr;
  if (slot == nullptr) return;
  auto* replica = new Replica(writer, adapter, key, identity, description, buckets);
  replica->record_source();
  trace::store(slot->replica, replica);
  watch_parameters(*slot, description[kTensors].items);
}

trace::Mark mark_for(const Replica& replica, std::size_t parameter) {
  if (parameter != backward_shortcut.hooked) return trace::Mark::presumed_unused;
  const ThreadState& thread = this_thread();
  if (thread.backward_depth > (thread.is_autograd_worker ? 0 : 1)) return trace::Mark::nested_gradient;
  return replica.is_past_first_backward() ? trace::Mark::later_gradient : trace::Mark::gradient;
}

}  // namespace

// It raises on the ranks that differ from the first, before there is a Reducer.
void verify_parameters(void (*real)(void*, void*, void*), void* group, void* parameters, void* logger) {
  enum Field : std::uint8_t { kGroup, kSize, kParameterNames, kShapes };
  trace::Writer* writer = recorder();
  const Value model = writer == nullptr ? Value{} : adapter.call(AdapterFunction::describe_parameters);
  const trace::Hash key = trace::Hash().add("wrapping").add(model[kGroup].text);
  const std::uint64_t identity = model[kSize].number > 1 ? nth_in_world(key, default_world()) : 0;
  if (model[kSize].number > 1 && make_room_for_model(*writer, model[kShapes].items.size(), model[kParameterNames])) {
    std::vector<trace::ShapeEntry> shapes;
    for (const Value& name : model[kParameterNames].items)
      shapes.push_back({intern(*writer, name.text), intern(*writer, model[kShapes][shapes.size()].text)});
    writer->add(trace::WrappingEntry{identity, trace::load(writer->header().records_begun),
                                     find_caller(*writer).python.site,
                                     writer->ref_of(writer->add_array<trace::ShapeEntry>(shapes).data()),
                                     static_cast<std::uint32_t>(model[kSize].number), default_world()});
  }
  real(group, parameters, logger);
}

// The first call comes from the constructor, and later ones from rebuild_buckets.
void initialize_buckets(void (*real)(void*, Buckets*), void* reducer, Buckets* buckets) {
  if (Replica* replica = replica_of(reducer)) {
    make_room(replica->writer());
    replica->set_layout(*buckets);
  } else if (trace::Writer* writer = is_rebuilding ? nullptr : recorder()) {
    adopt(*writer, reducer, *buckets);
  }
  real(reducer, buckets);
}

void destroy(void (*real)(void*), void* reducer) {
  if (LiveReplica* slot = slot_of(reducer)) {
    forget_replica(*slot);
    trace::store(slot->reducer, nullptr);
  }
  close_shortcuts();
  real(reducer);
}

void set_static_graph(void (*real)(void*), void* reducer) {
  if (Replica* replica = replica_of(reducer)) replica->set_static_graph();
  real(reducer);
}

void reset_state(void (*real)(void*), void* reducer) {
  if (Replica* replica = replica_of(reducer)) replica->reset();
  real(reducer);
}

// DDP leaves this out under no_sync.
void prepare_for_forward(void (*real)(void*), void* reducer) {
  if (Replica* replica = replica_of(reducer)) replica->expect_synchronized_forward();
  real(reducer);
}

// DDP calls this before every forward with gradients enabled. It raises if the last reduction is unfinished.
bool rebuild_buckets(bool (*real)(void*), void* reducer) {
  trace::Writer* writer = recorder();
  Replica* replica = writer == nullptr ? nullptr : replica_of(reducer);
  const ScopedValue rebuilding(is_rebuilding, true);
  if (replica == nullptr) return real(reducer);
  const PythonCall caller = read_python_stack(*writer);
  if (!caller.imitates_forward) replica->begin_forward(caller.site);
  const ScopedValue purpose(this_thread().purpose, replica->purpose(trace::Purpose::bucket_rebuild));
  OnLeave leave([&](bool raised) {
    if (raised) replica->forward_refused();
  });
  const bool rebuilt = real(reducer);
  leave.returned();
  return rebuilt;
}

void prepare_for_backward(void (*real)(void*, void*), void* reducer, void* outputs) {
  real(reducer, outputs);
  if (Replica* replica = replica_of(reducer)) replica->end_forward();
}

[[gnu::hot]] void autograd_hook(void (*real)(void*, std::size_t), void* reducer, std::size_t parameter) {
  backward_shortcut = {.real_hook = real, .hooked = parameter};
  Replica* replica = known_replica_of(reducer);
  if (replica == nullptr) {
    real(reducer, parameter);
    return;
  }
  registered_thread(replica->writer());
  marking_raised = false;
  const trace::Mark mark = mark_for(*replica, parameter);
  replica->note_gradient_hook(parameter, mark);
  OnLeave leave([&](bool raised) {
    if (raised && !marking_raised) replica->note_refused_gradient(parameter, mark);
  });
  real(reducer, parameter);
  leave.returned();
}

[[gnu::hot]] void mark_variable_ready(void (*real)(void*, std::size_t), void* reducer, std::size_t parameter) {
  Replica* replica = known_replica_of(reducer);
  const trace::Mark mark = replica == nullptr ? trace::Mark::unknown : mark_for(*replica, parameter);
  const bool again = replica != nullptr && replica->mark_ready(parameter, mark);
  if (!again && (mark == trace::Mark::gradient || mark == trace::Mark::later_gradient))
    replica->open_backward_shortcut(reducer, mark, real);
  OnLeave leave([&](bool raised) {
    marking_raised = raised;
    if (raised && again) replica->note_marked_twice(parameter, mark);
  });
  real(reducer, parameter);
  leave.returned();
}

// This is the launch. A bucket that is only marked ready still waits for those before it.
void all_reduce_bucket(void (*real)(void*, void*), void* reducer, void* bucket) {
  Replica* replica = replica_of(reducer);
  const ScopedValue purpose(this_thread().purpose, replica == nullptr ? CallPurpose{} : replica->launch_bucket());
  real(reducer, bucket);
}

bool should_skip_bucket(bool (*real)(void*, void*), void* reducer, void* bucket) {
  const bool skipped = real(reducer, bucket);
  Replica* replica = skipped ? replica_of(reducer) : nullptr;
  if (replica != nullptr) replica->launch_bucket();
  return skipped;
}

void all_reduce_used_map(void (*real)(void*), void* reducer) {
  const Replica* replica = replica_of(reducer);
  const ScopedValue purpose(this_thread().purpose,
                            replica == nullptr ? CallPurpose{} : replica->purpose(trace::Purpose::used_parameter_map));
  real(reducer);
}

// Over Gloo this blocks until the buckets are reduced, without a Work::wait that would name them.
void finalize_backward(void (*real)(void*), void* reducer) {
  trace::Writer* writer = recorder();
  Replica* replica = writer == nullptr ? nullptr : replica_of(reducer);
  if (replica == nullptr) {
    real(reducer);
    return;
  }
  ScopedWait waiting(*writer, {.subject = replica->ref(), .kind = trace::WaitKind::buckets});
  real(reducer);
  waiting.succeeded();
  replica->finish_round();
}

void note_use_of(const Tensor& leaf, AccumulatorLookup* real) {
  if (trace::load(state->slots_used) == 0) return;
  WatchedParameter* parameter = state->parameters.get(key_of(leaf.implementation));
  if (parameter == nullptr || trace::load(*parameter->live_replica) != parameter->replica) return;
  const ThreadState& thread = registered_thread(parameter->replica->writer());
  parameter->replica->note_use(*parameter, thread.backward_depth > 0 || thread.is_autograd_worker, real);
}

void note_end_of_backward(const Caller& caller, bool raised, bool restricted_inputs) {
  const bool is_for_shared_parameters = std::ranges::any_of(live_replicas(), [](const LiveReplica& slot) {
    const Replica* replica = trace::load(slot.replica);
    return replica != nullptr && replica->expects_shared_gradients();
  });
  for (const LiveReplica& slot : live_replicas()) {
    Replica* replica = trace::load(slot.replica);
    if (replica == nullptr) continue;
    if (is_for_shared_parameters) replica->disown_shared_gradients();
    replica->end_backward(caller, raised, restricted_inputs);
  }
}

void note_optimizer_step() {
  for (const LiveReplica& slot : live_replicas()) {
    if (Replica* replica = trace::load(slot.replica)) replica->begin_optimizer_step();
  }
}

}  // namespace whyhang::interpose::torch::ddp
