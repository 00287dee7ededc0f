#include "interpose/torch/gloo.h"

#include <utility>

#include "interpose/calls/calls.h"
#include "interpose/calls/threads.h"
#include "interpose/calls/training.h"
#include "interpose/calls/worlds.h"
#include "interpose/lifecycle/lifecycle.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/growing_map.h"
#include "interpose/os/scoped.h"
#include "interpose/python/code.h"
#include "interpose/recorder/table_space.h"
#include "interpose/torch/groups.h"
#include "interpose/torch/hooks.h"
#include "interpose/torch/splits.h"

namespace whyhang::interpose::torch::gloo {
namespace {

using trace::Operation;
using trace::Signature;

struct OpenWork {
  RecordedCall call;
  bool has_timeout;
  bool has_short_timeout;  // of its group
};

struct Backend {
  trace::CommunicatorEntry* communicator;
  const void* options;
};

struct State {
  GrowingMap<Backend, 2048> groups;
  GrowingMap<OpenWork, 4096> works;
};
ForkLocal<State> state;

// What the enclosing hooks know about the call that this thread is making.
struct Enclosing {
  Signature signature;
  bool is_reduce_scatter;  // which Gloo runs as all_reduce
  bool has_timeout;
  const Splits* splits;
  const Tensors* input;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Enclosing enclosing{};

// A program that waits less long than any of PyTorch's defaults may mean to go on afterwards.
bool has_short_timeout(const void* backend_options) {
  constexpr std::int64_t kShortestDefaultMs = 600'000;
  const std::int64_t timeout_ms = timeout_in(backend_options);
  return timeout_ms > 0 && timeout_ms < kShortestDefaultMs;
}

template <typename... Args>
Work issue(const Signature& signature, Method<Args...> real, void* group, std::type_identity_t<Args>... arguments) {
  const ScopedValue described(enclosing.signature, signature);
  return real(group, arguments...);
}

Signature with_root(Signature signature, std::int64_t root) {
  signature.peer = std::in_range<std::int32_t>(root) ? static_cast<std::int32_t>(root) : trace::kNoPeer;
  return signature;
}

// PyTorch has accepted the call by now, so an argument that makes no sense is one that we have misread.
Signature without_misread_arguments(Signature signature, std::int32_t group_size) {
  using enum Operation;
  const Operation operation = signature.operation;
  if (operation == unknown) {
    record_notice("some Gloo collectives are counted without their arguments in this version of PyTorch");
  }
  if ((operation == all_reduce || operation == reduce) && signature.reduction == trace::Reduction::unknown) {
    record_notice("the reduction of a Gloo call is not seen in this version of PyTorch");
  }
  const bool has_root = operation == broadcast || operation == reduce || operation == gather || operation == scatter;
  if (has_root && (signature.peer < 0 || signature.peer >= group_size)) {
    record_notice("the root of a Gloo call is not seen in this version of PyTorch");
    signature.peer = trace::kNoPeer;
  }
  return signature;
}

// A rank may pass several tensors to be combined locally, so only the first counts.
std::span<const Tensor> first_of(const Tensors* tensors) {
  return tensors->elements().first(tensors->elements().empty() ? 0 : 1);
}

EntryCache<trace::Ref, 1024> shapes;

// "[2, 8, 16]"
trace::Ref shape_of(trace::Writer& writer, std::span<const Tensor> tensors) {
  constexpr std::size_t kRoomForAShape = 256;
  const std::span<const std::int64_t> sizes =
      tensors.size() == 1 ? sizes_of(tensors.front()) : std::span<const std::int64_t>();
  if (sizes.size() < 2) return 0;
  trace::Hash key;
  for (const std::int64_t size : sizes) key.add(size);
  if (const trace::Ref known = shapes.get(key.value())) return known;
  if (!make_room_for(writer, kRoomForAShape)) return 0;
  std::string text;
  for (const std::int64_t size : sizes) text += (text.empty() ? "[" : ", ") + std::to_string(size);
  const trace::Ref added = writer.add_text(text + "]");
  shapes.set(key.value(), added);
  return added;
}

template <typename Post>
Work transfer(void* group, Operation operation, const Tensors* tensors, int peer, int tag, const Post& post) {
  trace::Writer* writer = recorder();
  const auto [communicator, options] = writer == nullptr ? Backend{} : state->groups.get(key_of(group));
  if (communicator == nullptr || !can_record(Family::gloo_transfers)) return post();
  Signature signature = describe(operation, tensors->elements());
  signature.peer = peer;
  trace::Record record{.kind = trace::RecordKind::call, .signature = signature};
  const ScopedValue transferred(this_thread().buffer,
                                training->pipeline_steps == 0 ? nullptr : data_of(first_of(tensors)));
  const RecordedCall call = record_call(*writer, *communicator, record, trace::Progress::pending, tag);
  OnLeave leave([&](bool raised) {
    if (raised) writer->conclude(call.sequence, trace::Progress::failed);
  });
  Work work = post();
  leave.returned();
  state->works.set(key_of(work.words[0]), {call, enclosing.has_timeout, has_short_timeout(options)});
  return work;
}

// Before the real function, which wakes a waiter that may go on to free the work or to exit.
void conclude(void* work, trace::Progress outcome) {
  trace::Writer* writer = recorder();
  const OpenWork* open = writer == nullptr ? nullptr : state->works.find(key_of(work));
  if (open == nullptr) return;
  writer->conclude(open->call.sequence, outcome);
  if (outcome == trace::Progress::failed && open->call.channel == nullptr) {
    if (auto* communicator = writer->entry_at<trace::CommunicatorEntry>(open->call.subject))
      trace::store(communicator->has_failed_call, 1);
  }
  if (open->call.channel != nullptr) trace::fetch_add(open->call.channel->finished, 1);
  state->works.erase(key_of(work));
}

bool wait(bool (*real)(void*, std::int64_t), void* work, std::int64_t timeout_ms, bool is_transfer) {
  trace::Writer* writer = recorder();
  const OpenWork open = writer == nullptr ? OpenWork{} : state->works.get(key_of(work));
  // A send that nobody waited for leaves its address behind, for work of another kind to reuse.
  if (open.call.subject == 0 || (open.call.channel != nullptr) != is_transfer) return real(work, timeout_ms);
  ScopedWait waiting(*writer, {.index = open.call.position.calls(),
                               .subject = open.call.subject,
                               .has_timeout = open.has_timeout || timeout_ms != 0,
                               .kind = trace::WaitKind::call,
                               .may_be_caught = open.has_short_timeout && may_catch_exceptions(*writer)});
  const bool result = real(work, timeout_ms);
  waiting.succeeded();
  return result;
}

}  // namespace

void construct(void (*real)(void*, void*, int, int, void*), void* group, void* store, int rank, int size,
               void* options) {
  trace::Writer* writer = start_recording();
  if (writer == nullptr) {
    real(group, store, rank, size, options);
    return;
  }
  record_missing_torch_hooks();
  const void* backend_options = options == nullptr ? nullptr : *static_cast<void**>(options);  // kept for life
  // Its base class announces the group only once the real constructor has begun.
  ScopedCreation creation(*writer, {.rank = rank, .size = size, .kind = trace::CreationKind::group},
                          {.may_be_caught = has_short_timeout(backend_options) && may_catch_exceptions(*writer)});
  const ScopedValue listening(creation_awaiting_group, &creation);
  OnLeave leave([](bool raised) {
    if (raised) await_retry_of(latest_group());
  });
  real(group, store, rank, size, options);
  leave.returned();
  creation.conclude(trace::Progress::finished);
  learn_object_header(group, rank, size);

  // Without a name or a key, only the order of creation tells a backend from others of its size. That is enough for one
  // that has the whole job, whose members need not all have a key.
  const Group named = latest_group();
  const trace::CreationEntry& made = creation.entry();
  const bool has_key = made.key != 0 && size != writer->header().world_size;
  const std::uint64_t identity = has_key
                                     ? trace::Hash().add(made.key).add(made.ordinal).value()
                                     : nth_in_world(trace::Hash().add("gloo").add(named.key).add(size), named.world);
  trace::CommunicatorEntry& entry = add_communicator(*writer, {.identity = identity,
                                                               .group = named.entry,
                                                               .rank = rank,
                                                               .size = size,
                                                               .backend = trace::Backend::gloo,
                                                               .weak_identity = named.key == 0 && !has_key});
  state->groups.set(key_of(group), {&entry, backend_options});
}

void destroy(void (*real)(void*), void* group) {
  trace::Writer* writer = recorder();
  if (trace::CommunicatorEntry* entry = writer == nullptr ? nullptr : state->groups.get(key_of(group)).communicator) {
    entry->closing_site = read_whole_python_stack(*writer).site;
    trace::store(entry->state, trace::CommunicatorState::closed);
    state->groups.erase(key_of(group));
    // A send or a receive may outlive its group, and so its channel.
    static trace::ChannelEntry nowhere;
    state->works.erase_if([&](OpenWork& open) {
      if (open.call.channel != nullptr && open.call.channel->communicator == writer->ref_of(entry))
        open.call.channel = &nowhere;
      return false;
    });
    retire_communicator(*writer, *entry);
  }
  real(group);
}

Work all_reduce(Method<Tensors*, Options> real, void* group, Tensors* tensors, Options options) {
  Signature signature =
      describe(enclosing.is_reduce_scatter ? Operation::reduce_scatter : Operation::all_reduce, tensors->elements());
  signature.reduction = reduction_in(options);
  const ScopedValue<const Tensors*> described(enclosing.input, tensors);
  return issue(signature, real, group, tensors, options);
}

Work broadcast(Method<Tensors*, Options> real, void* group, Tensors* tensors, Options options) {
  return issue(with_root(describe(Operation::broadcast, first_of(tensors)), root_in(options)), real, group, tensors,
               options);
}

Work reduce(Method<Tensors*, Options> real, void* group, Tensors* tensors, Options options) {
  Signature signature = describe(Operation::reduce, first_of(tensors));
  signature.reduction = reduction_in(options);
  return issue(with_root(signature, root_in_reduce_options(options)), real, group, tensors, options);
}

Work all_gather(Method<void*, Tensors*, Options> real, void* group, void* outputs, Tensors* inputs, Options options) {
  const ScopedValue<const Tensors*> described(enclosing.input, inputs);
  return issue(describe(Operation::all_gather, inputs->elements()), real, group, outputs, inputs, options);
}

Work gather(Method<void*, Tensors*, Options> real, void* group, void* outputs, Tensors* inputs, Options options) {
  return issue(with_root(describe(Operation::gather, first_of(inputs)), root_in(options)), real, group, outputs, inputs,
               options);
}

Work scatter(Method<Tensors*, void*, Options> real, void* group, Tensors* outputs, void* inputs, Options options) {
  return issue(with_root(describe(Operation::scatter, first_of(outputs)), root_in(options)), real, group, outputs,
               inputs, options);
}

Work reduce_scatter(Method<void*, void*, Options> real, void* group, void* outputs, void* inputs, Options options) {
  const ScopedValue renamed(enclosing.is_reduce_scatter, true);
  return issue({.operation = Operation::reduce_scatter}, real, group, outputs, inputs, options);
}

Work all_to_all(Method<void*, void*, Options> real, void* group, void* outputs, void* inputs, Options options) {
  const Splits splits{.sent = {.tensors = static_cast<Tensors*>(inputs)->elements()},
                      .received = {.tensors = static_cast<Tensors*>(outputs)->elements()}};
  const ScopedValue described(enclosing.splits, &splits);
  return issue({.operation = Operation::all_to_all}, real, group, outputs, inputs, options);
}

Work all_to_all_single(Method<void*, void*, void*, void*, Options> real, void* group, void* output, void* input,
                       void* output_sizes, void* input_sizes, Options options) {
  const auto side = [](void* tensor, void* sizes) {
    return Splits::Side{.whole = static_cast<Tensor*>(tensor),
                        .rows = static_cast<Vector<std::int64_t>*>(sizes)->elements()};
  };
  const Splits splits{.sent = side(input, input_sizes), .received = side(output, output_sizes)};
  const ScopedValue described(enclosing.splits, &splits);
  return issue({.operation = Operation::all_to_all}, real, group, output, input, output_sizes, input_sizes, options);
}

Work barrier(Method<Options> real, void* group, Options options) {
  struct BarrierOptions {
    Vector<std::int64_t> devices;
    std::int64_t timeout_ms;  // negative when unset
  };
  const ScopedValue timed(enclosing.has_timeout, static_cast<const BarrierOptions*>(options)->timeout_ms > 0);
  return issue({.operation = Operation::barrier}, real, group, options);
}

void monitored_barrier(void (*real)(void*, Options, bool), void* group, Options options, bool wait_for_all) {
  const ScopedValue timed(enclosing.has_timeout, true);
  real(group, options, wait_for_all);
}

Work send(Method<Tensors*, int, int> real, void* group, Tensors* tensors, int peer, int tag) {
  return transfer(group, Operation::send, tensors, peer, tag, [&] { return real(group, tensors, peer, tag); });
}

Work recv(Method<Tensors*, int, int> real, void* group, Tensors* tensors, int peer, int tag) {
  return transfer(group, Operation::recv, tensors, peer, tag, [&] { return real(group, tensors, peer, tag); });
}

Work recv_any_source(Method<Tensors*, int> real, void* group, Tensors* tensors, int tag) {
  return transfer(group, Operation::recv, tensors, trace::kNoPeer, tag, [&] { return real(group, tensors, tag); });
}

void enqueue(void (*real)(void*, void**), void* group, void** work) {
  trace::Writer* writer = recorder();
  const auto [communicator, options] = writer == nullptr ? Backend{} : state->groups.get(key_of(group));
  if (communicator != nullptr && can_record(Family::gloo_collectives)) {
    trace::Record record{.kind = trace::RecordKind::call,
                         .signature = without_misread_arguments(enclosing.signature, communicator->size)};
    Caller caller = find_caller(*writer);
    if (caller.python.module != 0 && caller.python.purpose == trace::Purpose::unknown && enclosing.input != nullptr)
      caller.python.detail = shape_of(*writer, enclosing.input->elements());
    const RecordedCall call = record_call(*writer, *communicator, record, trace::Progress::pending, 0, caller);
    if (enclosing.splits != nullptr) record_splits(*writer, *communicator, call, *enclosing.splits);
    state->works.set(key_of(*work), {call, enclosing.has_timeout, has_short_timeout(options)});
  }
  real(group, work);
}

void finish(void (*real)(void*), void* work) {
  conclude(work, trace::Progress::finished);
  real(work);
}

void finish_with_error(void (*real)(void*, void*), void* work, void* error) {
  conclude(work, trace::Progress::failed);
  real(work, error);
}

bool wait_for_collective(bool (*real)(void*, std::int64_t), void* work, std::int64_t timeout_ms) {
  return wait(real, work, timeout_ms, false);
}

// The return of this wait is the only sign that a send or recv has ended.
bool wait_for_transfer(bool (*real)(void*, std::int64_t), void* work, std::int64_t timeout_ms) {
  OnLeave leave([&](bool raised) { conclude(work, raised ? trace::Progress::failed : trace::Progress::finished); });
  const bool result = wait(real, work, timeout_ms, true);
  leave.returned();
  return result;
}

}  // namespace whyhang::interpose::torch::gloo
