#include "interpose/nccl/profiler/calls.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>

#include "interpose/calls/calls.h"
#include "interpose/calls/worlds.h"
#include "interpose/cuda/dependencies.h"
#include "interpose/nccl/communicators.h"
#include "interpose/nccl/operations.h"
#include "interpose/recorder/recorder.h"

namespace whyhang::interpose::nccl::profiler {
namespace {

using trace::DataType;
using trace::Operation;

struct CallingThread {
  bool is_in_group = false;
  trace::Wait next_wait{};  // begins as its group ends
  std::optional<ScopedWait> wait;
};

// Never freed: a program may still call NCCL while its thread-local objects are being destroyed. The thread that NCCL
// starts for each non-blocking launch gets none.
[[gnu::tls_model("initial-exec")]] constinit thread_local CallingThread* calling_thread_state = nullptr;
[[gnu::tls_model("initial-exec")]] constinit thread_local cuda::Timeline* launching_timeline = nullptr;

CallingThread& calling() {
  if (calling_thread_state == nullptr) calling_thread_state = new CallingThread;
  return *calling_thread_state;
}

void end_wait() {
  if (calling_thread_state == nullptr || !calling_thread_state->wait) return;
  calling_thread_state->wait->succeeded();
  calling_thread_state->wait.reset();
}

template <typename Value, std::size_t kSize>
Value named(const char* name, const std::array<std::pair<std::string_view, Value>, kSize>& values) {
  const auto found = std::ranges::find(values, name == nullptr ? "" : name, &std::pair<std::string_view, Value>::first);
  return found == values.end() ? Value::unknown : found->second;
}

// NCCL has no name for uint8.
DataType type_named(const char* name) {
  using enum DataType;
  static constexpr auto kTypes =
      std::to_array<std::pair<std::string_view, DataType>>({{"ncclFloat32", float32},
                                                            {"ncclBfloat16", bfloat16},
                                                            {"ncclFloat16", float16},
                                                            {"ncclFloat64", float64},
                                                            {"ncclInt8", int8},
                                                            {"ncclUint8", uint8},
                                                            {"Unknown", uint8},
                                                            {"ncclInt32", int32},
                                                            {"ncclUint32", uint32},
                                                            {"ncclInt64", int64},
                                                            {"ncclUint64", uint64},
                                                            {"ncclFloat8e4m3", float8_e4m3fn},
                                                            {"ncclFloat8e5m2", float8_e5m2}});
  return named(name, kTypes);
}

Operation operation_named(const char* name) {
  using enum Operation;
  static constexpr auto kOperations =
      std::to_array<std::pair<std::string_view, Operation>>({{"AllReduce", all_reduce},
                                                             {"AllGather", all_gather},
                                                             {"ReduceScatter", reduce_scatter},
                                                             {"Broadcast", broadcast},
                                                             {"Reduce", reduce},
                                                             {"AlltoAll", all_to_all},
                                                             {"Gather", gather},
                                                             {"Scatter", scatter},
                                                             {"Send", send},
                                                             {"Recv", recv}});
  return named(name, kOperations);
}

trace::Signature signature_of_collective(const char* function, std::uint64_t count, DataType type, int root) {
  const Operation operation = operation_named(function);
  const bool has_root = operation == Operation::broadcast || operation == Operation::reduce ||
                        operation == Operation::gather || operation == Operation::scatter;
  return {count, has_root ? root : trace::kNoPeer, operation, type};
}

// A task of some collectives counts bytes, whatever the type of its call.
trace::Signature signature_of_task(const Event& event, DataType type) {
  const auto& task = event.collective_task;
  const std::uint64_t bytes = task.count * trace::bytes_of(type_named(task.type));
  const std::uint64_t count = trace::bytes_of(type) == 0 ? task.count : bytes / trace::bytes_of(type);
  return signature_of_collective(task.function, count, type, task.root);
}

}  // namespace

Calls::Calls(trace::Writer& writer, std::uint64_t id, const char* name, trace::CommunicatorEntry entry)
    : writer_(writer) {
  record_notice(
      "NCCL is seen through its profiler interface alone, which shows no reductions, creations, errors or graphs");
  join_world_of_communicator(writer, id, entry.size);
  prepare_for_calls();
  if (CUdevice device = 0; cuda::driver() != nullptr && cuda::driver()->current_device(&device) == CUDA_SUCCESS) {
    context_ = cuda::primary_context(device);
    entry.device = device + 1;
  }
  entry.backend = trace::Backend::nccl;
  entry.group = group_named(writer, name);
  entry.weak_identity = std::getenv("NCCL_COMM_ID") != nullptr;
  entry_ = &add_communicator(writer, entry);
}

void Calls::start(unsigned type, const Event& event, const Handle& parent, Handle& handle) {
  if (trace::load(entry_) == nullptr) return;
  switch (type) {
    case kGroupCall:
      handle.kind = HandleKind::group_call;
      calling().is_in_group = event.group_call.depth > 1;
      // Whom a deferred call waits for is not known yet.
      calling().next_wait = {.kind = event.group_call.is_captured ? trace::WaitKind::none : trace::WaitKind::enqueue};
      give_up_awaited_launch();
      break;
    case kCollectiveCall: start_collective(event, handle); break;
    case kTransferCall: defer(event.transfer_call.is_captured, event.transfer_call.type, handle); break;
    case kKernelLaunch:
      handle.kind = HandleKind::kernel_launch;
      begin_launch(event.kernel_launch.stream);
      break;
    case kCollectiveTask:
      if (parent.kind == HandleKind::deferred_call) record_task(signature_of_task(event, parent.type));
      break;
    case kTransferTask:
      if (const auto& task = event.transfer_task; parent.kind == HandleKind::deferred_call)
        record_task({task.count, task.peer, operation_named(task.function), parent.type});
      break;
    default: break;
  }
}

void Calls::start_collective(const Event& event, Handle& handle) {
  const auto& call = event.collective_call;
  CallingThread& thread = calling();
  trace::Record record{};
  record.kind = trace::RecordKind::call;
  record.flags = thread.is_in_group ? trace::kGroupedRecord : 0;
  record.signature = signature_of_collective(call.function, call.count, type_named(call.type), call.root);
  const Turn turn = call.is_captured ? Turn::with_its_task : take_turn(record);
  if (turn == Turn::with_its_task) defer(call.is_captured, call.type, handle);
  if (turn != Turn::now) return;
  if (cuda::Timeline* timeline = timeline_on(call.stream)) {
    record.end = await_launch(*timeline);
    record.behind = cuda::behind_timeline(*timeline);
  }
  record_call(writer_, *entry_, record, trace::Progress::unknown);
  if (!thread.is_in_group) {
    thread.next_wait.subject = record.subject;
    thread.next_wait.index = record.position.calls();
  }
}

Calls::Turn Calls::take_turn(const trace::Record& collective) {
  const bool is_in_group = calling().is_in_group;
  const std::scoped_lock lock(lock_);
  if (!is_in_group) deferred_ = launched_;  // their group has come to nothing
  if (are_tasks_prompt_) announced_ = launched_;
  const bool is_behind_tasks = announced_ < launched_;
  // Some versions announce no task for a broadcast.
  if (collective.signature.operation != Operation::broadcast && (is_in_group || is_behind_tasks)) {
    ++deferred_;
    return Turn::with_its_task;
  }
  if (is_behind_tasks) held_.push_back({collective, caller_for_later(), launched_});
  return is_behind_tasks ? Turn::after_earlier_tasks : Turn::now;
}

Caller Calls::caller_for_later() const {
  Caller caller = find_caller(writer_);
  caller.python.in_handler = false;  // only its own thread could read the exception
  return caller;
}

// A graph's replays are announced only on ranks that use the network, so no rank counts them.
void Calls::defer(bool is_captured, const char* type, Handle& handle) {
  if (is_captured) {
    trace::store(entry_->has_unrecorded_waits, 1);
    return;
  }
  handle.kind = HandleKind::deferred_call;
  handle.type = type_named(type);
  const Caller caller = caller_for_later();
  const std::scoped_lock lock(lock_);
  caller_of_deferred_ = caller;
  deferred_flags_ = calling().is_in_group ? trace::kGroupedRecord : 0;
}

// On another thread than the launch's, later launches may have been made since, so its markers are not known.
void Calls::record_task(const trace::Signature& signature) {
  const std::scoped_lock lock(lock_);
  if (entry_ == nullptr) return;
  const bool follows_launch = launching_thread_ == &this_thread();
  trace::Record record = follows_launch ? launch_ : trace::Record{};
  record.kind = trace::RecordKind::call;
  record.flags = deferred_flags_;
  record.signature = signature;
  const RecordedCall call = record_call(writer_, *entry_, record, trace::Progress::unknown, 0, caller_of_deferred_);
  if (follows_launch && launch_.batch == 0) launch_.batch = call.sequence + 1;
  if (trace::is_point_to_point(signature.operation)) return;
  are_tasks_prompt_ = follows_launch;
  for (++announced_; !held_.empty() && held_.front().after <= announced_; held_.erase(held_.begin()))
    record_call(writer_, *entry_, held_.front().record, trace::Progress::unknown, 0, held_.front().caller);
}

cuda::Timeline* Calls::timeline_on(CUstream stream) const {
  if (cuda::driver() == nullptr) return nullptr;
  CUcontext context = cuda::is_default(stream) ? context_ : nullptr;
  const cuda::ScopedContext scope(context);
  return cuda::capture_on(stream) ? nullptr : cuda::Timeline::find(writer_, writer_.ref_of(entry_), stream, context);
}

trace::Marker Calls::await_launch(cuda::Timeline& timeline) {
  if (awaiting_launch_ != &timeline) {
    give_up_awaited_launch();
    ++timeline.launches;
    awaiting_launch_ = &timeline;
  }
  return {timeline.ref(), 2 * timeline.launches};
}

// NCCL does not announce the launch of every collective. The next launch's markers will show that it has ended.
void Calls::give_up_awaited_launch() {
  if (cuda::Timeline* timeline = std::exchange(awaiting_launch_, nullptr)) timeline->skip(2 * timeline->launches);
}

void Calls::begin_launch(CUstream stream) {
  end_wait();
  trace::Record launch{};
  launching_timeline = timeline_on(stream);
  if (launching_timeline != nullptr) {
    launch.behind = cuda::behind_timeline(*launching_timeline);
    launch.end = await_launch(*launching_timeline);
    awaiting_launch_ = nullptr;
    launching_timeline->mark(launch.end.value - 1);
  }
  const std::scoped_lock lock(lock_);
  if (std::exchange(launched_, deferred_) != deferred_) are_tasks_prompt_ = false;
  launching_thread_ = &this_thread();
  launch_ = launch;
}

void Calls::end_group() {
  trace::Writer* writer = recorder();
  CallingThread& thread = calling();
  if (writer != nullptr && thread.next_wait.kind != trace::WaitKind::none)
    thread.wait.emplace(*writer, thread.next_wait);
}

void Calls::stop(const Handle& handle) {
  if (handle.kind == HandleKind::group_call) end_wait();
  if (handle.kind != HandleKind::kernel_launch) return;
  if (cuda::Timeline* timeline = std::exchange(launching_timeline, nullptr)) {
    timeline->mark(2 * timeline->launches);
    cuda::note_launch({&timeline, 1});
  }
}

// NCCL does not say how it ended. Of an aborted one nothing is concluded while its process runs on.
void Calls::retire() {
  std::unique_lock lock(lock_);
  trace::CommunicatorEntry* entry = std::exchange(entry_, nullptr);
  lock.unlock();
  if (entry == nullptr || recorder() == nullptr) return;
  trace::store(entry->state, trace::CommunicatorState::aborted);
  cuda::release_timelines(writer_.ref_of(entry));
  retire_communicator(writer_, *entry);
}

}  // namespace whyhang::interpose::nccl::profiler
