#include "interpose/paddle/reducer.h"

#include <algorithm>
#include <array>

#include "interpose/os/fork_local.h"
#include "interpose/os/scoped.h"
#include "interpose/paddle/hook_table.h"
#include "interpose/paddle/hooks.h"
#include "interpose/recorder/recorder.h"
#include "interpose/recorder/table_space.h"

namespace whyhang::interpose::paddle {
namespace {

struct Wrapper {
  const void* reducer;  // null in a free slot
  Replica* replica;     // never freed, since another thread's backward may be looking at it
  bool has_gradient;    // in the backward that is running
};

struct Wrappers {
  std::uint32_t adapter_keys;
  std::array<Wrapper, 32> live;
};
ForkLocal<Wrappers> wrappers;

Wrapper* slot_of(const void* reducer) {
  auto* found =
      std::ranges::find(wrappers->live, reducer, [](const Wrapper& slot) { return trace::load(slot.reducer); });
  return found == wrappers->live.end() ? nullptr : found;
}

Replica* replica_of(const void* reducer) {
  const Wrapper* slot = recorder() == nullptr ? nullptr : slot_of(reducer);
  return slot == nullptr ? nullptr : slot->replica;
}

trace::Mark mark_for(const Replica& replica) {
  if (this_thread().backward_depth > 1) return trace::Mark::nested_gradient;
  return replica.is_past_first_backward() ? trace::Mark::later_gradient : trace::Mark::gradient;
}

void adopt(trace::Writer& writer, const void* reducer, const Buckets& buckets) {
  const std::int64_t key = trace::fetch_add(wrappers->adapter_keys, 1);
  const Value description = adapter.call(AdapterFunction::adopt_model, {key});
  const std::uint64_t identity = identify_model(description);
  if (!make_room_for_model(writer, count_parameters(buckets), description[kNames])) return;
  for (Wrapper& slot : wrappers->live) {
    const void* free = nullptr;
    if (!trace::compare_exchange(slot.reducer, free, reducer)) continue;
    auto* replica = new Replica(writer, adapter, key, identity, description, buckets);
    replica->record_source();
    trace::store(slot.replica, replica);
    return;
  }
  record_notice("DataParallel wrappers beyond the first 32 that are alive at once are not seen");
}

}  // namespace

// The constructor calls it, once.
void initialize_groups(void (*real)(void*, const Buckets*), void* reducer, const Buckets* buckets) {
  if (trace::Writer* writer = recorder(); writer != nullptr && has_all_hooks(WHYHANG_OF_REDUCER))
    adopt(*writer, reducer, *buckets);
  real(reducer, buckets);
}

void destroy_reducer(void (*real)(void*), void* reducer) {
  if (Wrapper* slot = slot_of(reducer)) {
    if (const Replica* replica = std::atomic_ref(slot->replica).exchange(nullptr))
      retire(replica->writer(), replica->ref());
    trace::store(slot->reducer, nullptr);
  }
  real(reducer);
}

// This is the first that the reducer hears of a forward. It raises if the last reduction is unfinished.
void prepare_for_backward(void (*real)(void*, void*), void* reducer, void* outputs) {
  Replica* replica = replica_of(reducer);
  if (replica == nullptr) {
    real(reducer, outputs);
    return;
  }
  replica->expect_synchronized_forward();
  replica->begin_forward(read_python_stack(replica->writer()).site);
  OnLeave leave([&](bool raised) { raised ? replica->forward_refused() : replica->end_forward(); });
  real(reducer, outputs);
  leave.returned();
}

// A forward under no_sync shows only by its backward.
void gradient_hook(void (*real)(void*, std::size_t), void* reducer, std::size_t parameter) {
  if (Replica* replica = replica_of(reducer)) {
    const bool is_first = !std::exchange(slot_of(reducer)->has_gradient, true);
    if (replica->is_round_open()) {
      replica->note_gradient_hook(parameter, mark_for(*replica));
    } else if (is_first) {
      replica->begin_forward(running_backward_site());
    }
  }
  real(reducer, parameter);
}

void mark_ready(void (*real)(void*, std::size_t, bool), void* reducer, std::size_t parameter, bool has_gradient) {
  Replica* replica = replica_of(reducer);
  const trace::Mark mark = replica != nullptr && has_gradient ? mark_for(*replica) : trace::Mark::presumed_unused;
  const bool again = replica != nullptr && replica->mark_ready(parameter, mark);
  OnLeave leave([&](bool raised) {
    if (raised && again) replica->note_marked_twice(parameter, mark);
  });
  real(reducer, parameter, has_gradient);
  leave.returned();
}

void reduce_group(void (*real)(void*, void*, int), void* reducer, void* group, int index) {
  Replica* replica = replica_of(reducer);
  const ScopedValue purpose(this_thread().purpose, replica == nullptr ? CallPurpose{} : replica->launch_bucket());
  real(reducer, group, index);
}

void reduce_used_map(void (*real)(void*), void* reducer) {
  const Replica* replica = replica_of(reducer);
  const ScopedValue purpose(this_thread().purpose,
                            replica == nullptr ? CallPurpose{} : replica->purpose(trace::Purpose::used_parameter_map));
  real(reducer);
}

void finalize_backward(void (*real)(void*), void* reducer) {
  real(reducer);
  if (Replica* replica = replica_of(reducer)) replica->finish_round();
}

void backward(void (*real)(void*, void*, bool, void*), void* losses, void* gradients, bool retains_graph,
              void* dump_path) {
  const ScopedValue depth(this_thread().backward_depth, this_thread().backward_depth + 1);
  trace::Writer* writer = this_thread().backward_depth == 1 ? recorder() : nullptr;
  const Caller caller = writer == nullptr ? Caller{} : find_caller(*writer);
  if (writer != nullptr) lend_to_autograd_workers(caller);
  OnLeave leave([&](bool raised) {
    for (Wrapper& slot : wrappers->live) {
      Replica* replica = writer == nullptr ? nullptr : trace::load(slot.replica);
      if (replica != nullptr && std::exchange(slot.has_gradient, false)) replica->end_backward(caller, raised, false);
    }
  });
  real(losses, gradients, retains_graph, dump_path);
  leave.returned();
}

}  // namespace whyhang::interpose::paddle
