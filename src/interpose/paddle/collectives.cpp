#include "interpose/paddle/collectives.h"

#include "interpose/calls/creation.h"
#include "interpose/calls/host_calls.h"
#include "interpose/calls/launcher.h"
#include "interpose/calls/worlds.h"
#include "interpose/lifecycle/lifecycle.h"
#include "interpose/loader/hook.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/growing_map.h"
#include "interpose/paddle/hook_table.h"
#include "interpose/paddle/hooks.h"
#include "interpose/python/exceptions.h"

namespace whyhang::interpose::paddle {
namespace {

using trace::Operation;

struct Groups {
  trace::Ref default_group;
  GrowingMap<trace::CommunicatorEntry*, 1024> by_context;  // Paddle keeps each to the end
};
ForkLocal<Groups> groups;

trace::DataType type_numbered(unsigned number) {
  using enum trace::DataType;
  constexpr std::array kTypes{unknown, boolean, uint8,   int8,      uint16,     int16,   uint32,  int32,   uint64,
                              int64,   float32, float64, complex64, complex128, unknown, float16, bfloat16};
  return number < kTypes.size() ? kTypes[number] : unknown;
}

trace::Signature describe(Operation operation, const DenseTensor* tensor, int peer = trace::kNoPeer,
                          int reduction = -1) {
  using enum trace::Reduction;
  constexpr std::array kReductions{SUM, MAX, MIN, PRODUCT, AVG};
  static auto* const count_of = reinterpret_cast<std::int64_t (*)(const DenseTensor*)>(
      find_real_symbol("_ZNK3phi11DenseTensor5numelEv", kLibrary));
  static auto* const type_of =
      reinterpret_cast<unsigned (*)(const DenseTensor*)>(find_real_symbol("_ZNK3phi11DenseTensor5dtypeEv", kLibrary));
  trace::Signature signature{.peer = peer, .operation = operation};
  if (count_of != nullptr) signature.count = count_of(tensor);
  if (type_of != nullptr) signature.type = type_numbered(type_of(tensor));
  if (reduction >= 0 && reduction < std::ssize(kReductions)) signature.reduction = kReductions[reduction];
  return signature;
}

template <typename... Args>
void issue(const trace::Signature& signature, Tag tag, Method<Args...> real, void* context,
           std::type_identity_t<Args>... arguments) {
  trace::Writer* writer = recorder();
  trace::CommunicatorEntry* communicator = writer == nullptr ? nullptr : groups->by_context.get(key_of(context));
  std::optional<BlockingCall> call;
  if (communicator != nullptr)
    call.emplace(*writer, *communicator, trace::Record{.kind = trace::RecordKind::call, .signature = signature},
                 find_caller(*writer), static_cast<std::int32_t>(tag));
  real(context, arguments...);
  if (call) call->succeeded();
}

}  // namespace

void* init_module(void* (*real)()) {
  void* module = real();
  if (trace::Writer* writer = module != nullptr && is_expected_rank() ? start_recording_in_silence() : nullptr) {
    registered_thread(*writer);
    watch_exceptions();
  }
  return module;
}

// The first store that has all the launcher's ranks is that of init_parallel_env, and waits for them.
void connect_store(Method<void*, std::uint16_t, bool, std::size_t, int> real, void* store, void* host,
                   std::uint16_t port, bool is_server, std::size_t ranks, int timeout) {
  trace::Writer* writer = groups->default_group == 0 && ranks > 1 ? start_recording() : nullptr;
  std::optional<ScopedCreation> creation;
  if (writer != nullptr && std::cmp_equal(ranks, writer->header().world_size)) {
    watch_plain_python();
    const std::int32_t rank = writer->header().rank;
    const std::int32_t size = writer->header().world_size;
    const trace::Ref world = join_world(*writer, {.store = trace::Hash().add(port).value(),
                                                  .rank = rank,
                                                  .size = size,
                                                  .kind = trace::WorldKind::default_group});
    groups->default_group = writer->ref_of(&writer->add(trace::GroupEntry{
        intern(*writer, "0"), intern(*writer, "default_pg"), 0, find_caller(*writer).python.site, world}));
    creation.emplace(*writer, trace::CreationEntry{.group = groups->default_group,
                                                   .function = intern(*writer, "init_parallel_env"),
                                                   .rank = rank,
                                                   .size = size,
                                                   .kind = trace::CreationKind::group});
  }
  real(store, host, port, is_server, ranks, timeout);
  if (creation) creation->conclude(trace::Progress::finished);
}

// Like PyTorch, Paddle names a group by counting the calls of new_group.
void construct_context(Method<int, int, void*, void*> real, void* context, int rank, int size, void* store,
                       void* device) {
  enum GroupField : std::uint8_t { kName, kRanks };
  trace::Writer* writer =
      groups->default_group != 0 && recorder() != nullptr && has_all_hooks(WHYHANG_OF_GLOO) ? recorder() : nullptr;
  if (writer == nullptr) {
    real(context, rank, size, store, device);
    return;
  }
  const Value named = adapter.call(AdapterFunction::describe_group);
  const bool is_default = named.items.empty();
  trace::Ref group = size == writer->header().world_size ? groups->default_group : 0;
  if (!is_default)
    group = writer->ref_of(&writer->add(trace::GroupEntry{intern(*writer, named[kName].text), 0,
                                                          writer->add_numbers(named[kRanks].numbers()),
                                                          find_caller(*writer).python.site, default_world()}));
  ScopedCreation creation(*writer, {.group = group,
                                    .function = intern(*writer, is_default ? "init_parallel_env" : "new_group"),
                                    .rank = rank,
                                    .size = size,
                                    .kind = trace::CreationKind::group});
  real(context, rank, size, store, device);
  creation.conclude(trace::Progress::finished);
  trace::Hash key = trace::Hash().add("paddle").add(named[kName].text).add(size);
  for (const std::uint32_t member : named[kRanks].numbers()) key.add(member);
  groups->by_context.set(key_of(context), &add_communicator(*writer, {.identity = nth_in_world(key, default_world()),
                                                                      .group = group,
                                                                      .rank = rank,
                                                                      .size = size,
                                                                      .backend = trace::Backend::gloo,
                                                                      .weak_identity = group == 0}));
}

void all_reduce(Method<void*, const DenseTensor*, int, Tag> real, void* context, void* output, const DenseTensor* input,
                int reduction, Tag tag) {
  issue(describe(Operation::all_reduce, input, trace::kNoPeer, reduction), 0, real, context, output, input, reduction,
        tag);
}

void reduce(Method<void*, const DenseTensor*, int, int, Tag> real, void* context, void* output,
            const DenseTensor* input, int reduction, int root, Tag tag) {
  issue(describe(Operation::reduce, input, root, reduction), 0, real, context, output, input, reduction, root, tag);
}

template <Operation kOperation>
void rooted(Method<void*, const DenseTensor*, int, Tag> real, void* context, void* output, const DenseTensor* input,
            int root, Tag tag) {
  issue(describe(kOperation, input, root), 0, real, context, output, input, root, tag);
}
template decltype(rooted<Operation::broadcast>) rooted<Operation::broadcast>;
template decltype(rooted<Operation::gather>) rooted<Operation::gather>;

void scatter(Method<const DenseTensor*, void*, int, int, Tag> real, void* context, const DenseTensor* output,
             void* input, int root, int size, Tag tag) {
  issue(describe(Operation::scatter, output, root), 0, real, context, output, input, root, size, tag);
}

void all_gather(Method<void*, const DenseTensor*, Tag> real, void* context, void* output, const DenseTensor* input,
                Tag tag) {
  issue(describe(Operation::all_gather, input), 0, real, context, output, input, tag);
}

void barrier(Method<> real, void* context) { issue({.operation = Operation::barrier}, 0, real, context); }

template <Operation kOperation>
void transfer(Method<const DenseTensor*, int, Tag> real, void* context, const DenseTensor* tensor, int peer, Tag tag) {
  issue(describe(kOperation, tensor, peer), tag, real, context, tensor, peer, tag);
}
template decltype(transfer<Operation::send>) transfer<Operation::send>;
template decltype(transfer<Operation::recv>) transfer<Operation::recv>;

}  // namespace whyhang::interpose::paddle
