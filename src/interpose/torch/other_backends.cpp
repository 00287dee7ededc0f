#include "interpose/torch/other_backends.h"

#include <algorithm>

#include "interpose/calls/calls.h"
#include "interpose/calls/worlds.h"
#include "interpose/loader/hook.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/growing_map.h"
#include "interpose/recorder/recorder.h"
#include "interpose/torch/groups.h"
#include "interpose/torch/hook_table.h"

namespace whyhang::interpose::torch::other_backends {
namespace {

using trace::Operation;

struct Recorded {
  const void* hook;
  trace::CommunicatorEntry* communicator;
};

struct State {
  bool has_any;
  GrowingMap<Recorded, 1024> by_target;
  FixedMap<std::uint64_t, 4096> sequences;  // of the latest calls, by hook and id
};
ForkLocal<State> state;

// The call that this thread is making.
struct Making {
  const Target* target;
  Recorded in;  // until the backend has accepted it
  RecordedCall call;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Making making{};

// "c10d" stands for the devices that the group has no backend for.
bool is_seen_elsewhere(std::string_view backend) {
  constexpr std::array<std::string_view, 6> kPrefixes{"gloo", "nccl", "xccl", "fake", "undefined", "c10d"};
  return std::ranges::any_of(kPrefixes, [&](std::string_view prefix) { return backend.starts_with(prefix); });
}

std::uint64_t key_of_call(const void* hook, std::int64_t id) { return trace::Hash().add_address(hook).add(id).value(); }

// The symbol does not show the structure's layout, so nothing in it is followed unless it looks right.
bool is_plausible(const Tensors& tensors) {
  constexpr std::ptrdiff_t kMostTensors = 1 << 20;
  constexpr std::uintptr_t kLowestAddress = 1 << 16;
  if (tensors.first == nullptr) return tensors.last == nullptr && tensors.end_of_storage == nullptr;
  return reinterpret_cast<std::uintptr_t>(tensors.first) >= kLowestAddress && tensors.first <= tensors.last &&
         tensors.last <= tensors.end_of_storage && tensors.end_of_storage - tensors.first < kMostTensors;
}

enum class Sized : std::uint8_t { never, by_inputs, by_outputs };

// By c10d::HookOpName. Sizes that some backend lets differ are left out, and so are a transfer's, whose tag is not
// seen.
trace::Signature describe_call(const CallArguments& arguments, std::int32_t group_size) {
  using enum Operation;
  using enum Sized;
  constexpr std::array<std::pair<Operation, Sized>, 20> kCalls{{{send, never},
                                                                {recv, never},
                                                                {broadcast, by_inputs},
                                                                {all_reduce, by_inputs},
                                                                {reduce, by_inputs},
                                                                {all_gather, never},
                                                                {reduce_scatter, never},
                                                                {all_to_all, never},
                                                                {barrier, never},
                                                                {scatter, by_outputs},
                                                                {gather, by_inputs},
                                                                {unknown, never},
                                                                {unknown, never},
                                                                {all_reduce, by_inputs},
                                                                {all_gather, by_inputs},
                                                                {all_gather, by_inputs},
                                                                {all_gather, by_inputs},
                                                                {reduce_scatter, by_outputs},
                                                                {reduce_scatter, by_outputs},
                                                                {all_to_all, never}}};
  if (arguments.name >= kCalls.size()) return {};
  const auto [operation, sized] = kCalls[arguments.name];
  if (!is_plausible(arguments.inputs) || !is_plausible(arguments.outputs)) {
    record_notice("calls on other backends than Gloo and NCCL lack their arguments in this version of PyTorch");
    return {.operation = trace::is_point_to_point(operation) ? unknown : operation};
  }
  trace::Signature signature{.operation = operation};
  if (sized != never)
    signature = describe(operation, (sized == by_inputs ? arguments.inputs : arguments.outputs).elements());
  if (arguments.root >= 0 && arguments.root < group_size) signature.peer = static_cast<std::int32_t>(arguments.root);
  return signature;
}

}  // namespace

void construct(void (*real)(void*, void*, void*), void* hook, void* group, void* ranks) {
  real(hook, group, ranks);
  static constinit RealFunction<const Target*(const void*, std::uint32_t)> target_for(WHYHANG_TARGET_FOR, kLibrary);
  trace::Writer* writer = recorder();
  const Group latest = latest_group();
  if (writer == nullptr || latest.entry == 0 || target_for.get() == nullptr ||
      !is_called_from("/distributed/distributed_c10d.py"))
    return;
  // An optional<Device> is its type, its index and whether it is there.
  constexpr std::uint32_t kDeviceTypes = 21;
  constexpr std::uint32_t kAnyIndexAndPresent = 0x01ff00;
  std::vector<std::pair<std::string_view, trace::CommunicatorEntry*>> added;
  for (std::uint32_t type = 0; type < kDeviceTypes; ++type) {
    const Target* target = target_for.get()(hook, type | kAnyIndexAndPresent);
    const std::string_view name(target->name, target->name_length);
    if (is_seen_elsewhere(name)) continue;
    auto known = std::ranges::find(added, name, &decltype(added)::value_type::first);
    if (known == added.end()) {
      const trace::CommunicatorEntry entry{
          .identity = nth_in_world(trace::Hash().add(name).add(latest.key), latest.world),
          .group = latest.entry,
          .rank = latest.rank,
          .size = latest.size,
          .backend = trace::Backend::c10d,
          .backend_name = intern(*writer, name)};
      known = added.emplace(known, name, &add_communicator(*writer, entry));
    }
    state->by_target.set(key_of(target), {hook, known->second});
    trace::store(state->has_any, true);
  }
}

// A thread may still refer to its communicators, so their entries stay.
void destroy(void (*real)(void*), void* hook) {
  if (trace::load(state->has_any)) {
    state->by_target.erase_if([&](const Recorded& recorded) {
      if (recorded.hook == hook) trace::store(recorded.communicator->state, trace::CommunicatorState::closed);
      return recorded.hook == hook;
    });
  }
  real(hook);
}

const Target* find_target(const Target* (*real)(const void*, std::uint32_t), const void* hook, std::uint32_t device) {
  return making.target = real(hook, device);
}

void before_call(void (*real)(void*, const CallArguments*), void* hook, const CallArguments* arguments) {
  making.target = nullptr;
  real(hook, arguments);
  trace::Writer* writer = trace::load(state->has_any) ? recorder() : nullptr;
  const Recorded in = writer == nullptr ? Recorded{} : state->by_target.get(key_of(making.target));
  if (in.communicator == nullptr) return;
  // Where the backend raises, no hook follows.
  if (making.in.communicator == in.communicator) withdraw_call(*writer, *in.communicator, making.call);
  making.in = {};
  trace::Record record{.kind = trace::RecordKind::call, .signature = describe_call(*arguments, in.communicator->size)};
  if (record.signature.operation == Operation::unknown) return;
  making.call = record_call(*writer, *in.communicator, record, trace::Progress::unknown);
  making.in = in;
  const std::uint64_t key = key_of_call(hook, arguments->id);
  if (state->sequences.set(key, making.call.sequence)) return;
  state->sequences.evict_for(key);
  state->sequences.set(key, making.call.sequence);
}

void after_call(void (*real)(void*, const void*), void* hook, const void* arguments) {
  if (making.in.hook == hook) making.in = {};
  real(hook, arguments);
}

void on_result(void (*real)(void*, std::int64_t, bool), void* hook, std::int64_t id, bool succeeded) {
  trace::Writer* writer = trace::load(state->has_any) ? recorder() : nullptr;
  if (const std::uint64_t* sequence = writer == nullptr ? nullptr : state->sequences.find(key_of_call(hook, id))) {
    writer->conclude(*sequence, succeeded ? trace::Progress::finished : trace::Progress::failed);
    state->sequences.erase(key_of_call(hook, id));
  }
  real(hook, id, succeeded);
}

}  // namespace whyhang::interpose::torch::other_backends
