// oneCCL's C interface, which PyTorch's XCCL backend uses. Without a SYCL queue a call ends before it returns. With
// one, it may only have been put on that queue.
#include "interpose/oneccl/hooks.h"

#include <vector>

#include "interpose/calls/creation.h"
#include "interpose/calls/host_calls.h"
#include "interpose/calls/worlds.h"
#include "interpose/lifecycle/lifecycle.h"
#include "interpose/loader/hook.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/growing_map.h"
#include "interpose/sycl/queues.h"

namespace whyhang::interpose::oneccl {

struct UniqueId {
  std::array<char, 4096> bytes;
};

namespace {

using trace::Operation;

constexpr std::string_view kLibrary = "libccl";
constexpr int kSuccess = 0;
constexpr int kInvalidArgument = 4;
constexpr int kInvalidUsage = 5;
constexpr int kNotImplemented = 12;

ForkLocal<GrowingMap<trace::CommunicatorEntry*, 1024>> communicators;

// The calls that one return of oneCCL ends: a single one, or those of a group.
struct Batch {
  std::vector<RecordedCall> calls;
  std::vector<trace::CommunicatorEntry*> communicators;
  bool has_queue = false;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Batch* batch = nullptr;
[[gnu::tls_model("initial-exec")]] constinit thread_local unsigned group_depth = 0;
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_creating = false;

bool is_refusal(int result) {
  return result == kInvalidArgument || result == kInvalidUsage || result == kNotImplemented;
}

// These numbers are those of NCCL.
trace::DataType type_of(unsigned number) {
  using enum trace::DataType;
  constexpr std::array kTypes{int8, uint8, int32, uint32, int64, uint64, float16, float32, float64, bfloat16};
  return number < kTypes.size() ? kTypes[number] : unknown;
}

trace::Reduction reduction_of(unsigned number) {
  using enum trace::Reduction;
  constexpr std::array kReductions{SUM, PRODUCT, MAX, MIN, AVG};
  return number < kReductions.size() ? kReductions[number] : PREMUL_SUM;
}

trace::Signature describe(const RedirectedCall& call) {
  trace::Signature signature{.operation = call.function.operation};
  if (call.has('c')) signature.count = call.get<std::size_t>('c');
  if (call.has('t')) signature.type = type_of(call.get<unsigned>('t'));
  if (call.has('p')) signature.peer = call.get<int>('p');
  if (call.has('o')) signature.reduction = reduction_of(call.get<unsigned>('o'));
  return signature;
}

// With a queue, the host may be held up by earlier work on it, so the wait proves nothing about the peers.
void finish_batch(trace::Writer& writer, RedirectedCall& call, const Caller& caller) {
  const Batch& ending = *batch;
  {
    ScopedWaitForCalls waiting(writer, caller, ending.calls,
                               {.kind = ending.has_queue ? trace::WaitKind::enqueue : trace::WaitKind::call});
    const sycl::ScopedWatch watching;
    if (call.forward() == kSuccess) waiting.succeeded();
  }
  for (std::size_t index = ending.calls.size(); index-- > 0;) {
    if (is_refusal(call.forward())) {
      withdraw_call(writer, *ending.communicators[index], ending.calls[index]);
    } else if (call.forward() != kSuccess || !ending.has_queue) {
      conclude_call(writer, *ending.communicators[index], ending.calls[index],
                    call.forward() == kSuccess ? trace::Progress::finished : trace::Progress::failed);
    }
  }
  batch->calls.clear();
  batch->communicators.clear();
  batch->has_queue = false;
}

void communicate(trace::Writer& writer, RedirectedCall& call) {
  trace::CommunicatorEntry* communicator = communicators->get(key_of(call.get<void*>('m')));
  const Caller caller = find_caller_at(writer, call.return_address);
  if (communicator == nullptr) {
    ScopedWaitForCalls waiting(writer, caller, {});
    call.forward();
    waiting.succeeded();
    return;
  }
  if (batch == nullptr) batch = new Batch;
  const bool has_queue = call.has('s') && call.get<void*>('s') != nullptr;
  trace::Record record{.kind = trace::RecordKind::call,
                       .flags = group_depth > 0 ? trace::kGroupedRecord : std::uint8_t{0},
                       .signature = describe(call),
                       .function = call.has('s') ? 0 : intern_constant(writer, call.function.symbol)};
  const RecordedCall recorded = record_call(writer, *communicator, record,
                                            has_queue ? trace::Progress::unknown : trace::Progress::pending, 0, caller);
  if (group_depth > 0 && call.forward() != kSuccess) {
    withdraw_call(writer, *communicator, recorded);
    return;
  }
  batch->calls.push_back(recorded);
  batch->communicators.push_back(communicator);
  batch->has_queue = batch->has_queue || has_queue;
  if (group_depth == 0) finish_batch(writer, call, caller);
}

void start_group(trace::Writer& /*writer*/, RedirectedCall& call) {
  if (call.forward() == kSuccess) ++group_depth;
}

void end_group(trace::Writer& writer, RedirectedCall& call) {
  if (group_depth == 0) return;
  --group_depth;
  if (group_depth == 0 && batch != nullptr) finish_batch(writer, call, find_caller_at(writer, call.return_address));
}

void adopt(trace::Writer& writer, void* handle, trace::CommunicatorEntry entry) {
  entry.backend = trace::Backend::oneccl;
  communicators->set(key_of(handle), &add_communicator(writer, entry));
}

void split(trace::Writer& writer, RedirectedCall& call) {
  const trace::CommunicatorEntry* parent = communicators->get(key_of(call.get<void*>('m')));
  const std::uint64_t index = parent == nullptr ? 0 : parent->position.calls();
  communicate(writer, call);
  void* child = parent != nullptr && call.forward() == kSuccess ? *call.get<void**>('n') : nullptr;
  const auto ask = [&](const char* symbol, std::int32_t& answer) {
    auto* function =
        reinterpret_cast<int (*)(void*, int*)>(find_beside(reinterpret_cast<void*>(call.real), symbol, kLibrary));
    return function != nullptr && function(child, &answer) == kSuccess;
  };
  trace::CommunicatorEntry entry{};
  if (child == nullptr || !ask("onecclCommUserRank", entry.rank) || !ask("onecclCommCount", entry.size)) return;
  if (entry.rank < 0 || entry.rank >= entry.size || entry.size > parent->size) {  // as its plugin for CPUs answers
    record_notice("calls on communicators from onecclCommSplit are not matched: oneCCL does not tell their ranks");
    return;
  }
  entry.identity = trace::Hash().add(parent->identity).add(index).add(call.get<int>('k')).value();
  adopt(writer, child, entry);
}

// A group that is still open may hold calls on it.
template <trace::CommunicatorState kState>
void close(trace::Writer& writer, RedirectedCall& call) {
  const std::uint64_t key = key_of(call.get<void*>('m'));
  trace::CommunicatorEntry* communicator = communicators->get(key);
  if (communicator == nullptr) return;
  communicators->erase(key);
  communicator->closing_site = find_caller_at(writer, call.return_address).python.site;
  trace::store(communicator->state, kState);
  if (call.forward() != kSuccess) {
    trace::store(communicator->state, trace::CommunicatorState::open);
    communicators->set(key, communicator);
  } else if (group_depth == 0) {
    retire_communicator(writer, *communicator);
  }
}

// m communicator, n new one, c count, t type, o operation, p root or peer, s queue, k colour.
constexpr auto kFunctions = std::to_array<RedirectedFunction>({
    {"onecclAllReduce", communicate, "..ctoms", Operation::all_reduce},
    {"onecclReduce", communicate, "..ctopms", Operation::reduce},
    {"onecclReduceScatter", communicate, "..ctoms", Operation::reduce_scatter},
    {"onecclBroadcast", communicate, "..ctpms", Operation::broadcast},
    {"onecclScatter", communicate, "..ctpms", Operation::scatter},
    {"onecclAllGather", communicate, "..ctms", Operation::all_gather},
    {"onecclAllToAll", communicate, "..ctms", Operation::all_to_all},
    {"onecclAllToAllV", communicate, "....tms", Operation::all_to_all},
    {"onecclSend", communicate, ".ctpms", Operation::send},
    {"onecclRecv", communicate, ".ctpms", Operation::recv},
    {"onecclGroupStart", start_group, ""},
    {"onecclGroupEnd", end_group, ""},
    {"onecclCommSplit", split, "mk.n", Operation::barrier},
    {"onecclCommDestroy", close<trace::CommunicatorState::closed>, "m"},
    {"onecclCommAbort", close<trace::CommunicatorState::aborted>, "m"},
});

const char* meaning_of_import(const LoadedObject& importer, const char* name) {
  return importer.soname.starts_with(kLibrary) ? nullptr : name;
}

// One of these functions calls the other.
template <typename... Rest>
int create(int (*real)(void**, std::size_t, UniqueId, int, Rest...), void** handle, std::size_t size, UniqueId id,
           int rank, Rest... rest) {
  trace::Writer* writer = is_creating || !std::in_range<std::int32_t>(size) ? nullptr : start_recording();
  if (writer == nullptr) return real(handle, size, id, rank, rest...);
  const ScopedValue creating(is_creating, true);
  redirection.begin(reinterpret_cast<void*>(real), reinterpret_cast<void*>(real));
  watch_plain_python();
  const std::uint64_t key = trace::Hash().add({id.bytes.data(), id.bytes.size()}).value();
  const auto members = static_cast<std::int32_t>(size);
  join_world_of_communicator(*writer, key, members);
  ScopedCreation creation(*writer, {.key = key,
                                    .function = intern(*writer, "onecclCommInitRank"),
                                    .rank = rank,
                                    .size = members,
                                    .kind = trace::CreationKind::communicator,
                                    .backend = trace::Backend::oneccl});
  const int result = real(handle, size, id, rank, rest...);
  creation.conclude(result == kSuccess   ? trace::Progress::finished
                    : is_refusal(result) ? trace::Progress::rejected
                                         : trace::Progress::failed);
  if (result == kSuccess)
    adopt(*writer, *handle,
          {.identity = trace::Hash().add(key).add(creation.entry().ordinal).value(), .rank = rank, .size = members});
  return result;
}

int init_rank(int (*real)(void**, std::size_t, UniqueId, int), void** handle, std::size_t size, UniqueId id, int rank) {
  return create<>(real, handle, size, id, rank);
}

int init_rank_config(int (*real)(void**, std::size_t, UniqueId, int, const void*), void** handle, std::size_t size,
                     UniqueId id, int rank, const void* config) {
  return create<const void*>(real, handle, size, id, rank, config);
}

template <typename Result>
Result without_target(const char* symbol) {
  say(std::string("the job called ") + symbol + ", which none of its libraries has; it needs oneCCL 2021.17 or later");
  return kNotImplemented;
}

}  // namespace

constinit Redirection redirection = Redirection::of<kFunctions, redirection>("oneccl", meaning_of_import);

WHYHANG_DEFINE_HOOK("", 4, init_rank, "onecclCommInitRank")
WHYHANG_DEFINE_HOOK("", 5, init_rank_config, "onecclCommInitRankConfig")

}  // namespace whyhang::interpose::oneccl
