#include "interpose/nccl/profiler/calls.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>

#include "interpose/core/calls.h"
#include "interpose/core/recorder.h"
#include "interpose/core/worlds.h"
#include "interpose/cuda/dependencies.h"
#include "interpose/nccl/communicators.h"
#include "interpose/nccl/operations.h"

namespace whyhang::interpose::nccl::profiler {
namespace {

using trace::DataType;
using trace::Operation;

struct CallingThread {
  bool is_in_group = false;
  trace::Wait next_wait{};  // begins as its group ends
  std::optional<ScopedWait> wait;
  cuda::Lane* launching = nullptr;

  void end_wait() {
    if (wait) wait->succeeded();
    wait.reset();
  }
};

// Never freed: a program may still call NCCL while its thread-local objects are being destroyed.
CallingThread& calling() {
  [[gnu::tls_model("initial-exec")]] static constinit thread_local CallingThread* thread = nullptr;
  if (thread == nullptr) thread = new CallingThread;
  return *thread;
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
  const std::scoped_lock lock(lock_);
  if (entry_ == nullptr) return;
  switch (type) {
    case kGroupCall:
      handle.kind = HandleKind::group_call;
      calling().is_in_group = event.group_call.depth > 1;
      // Whom a deferred call waits for is not known yet.
      calling().next_wait = {.kind = event.group_call.is_captured ? trace::WaitKind::none : trace::WaitKind::enqueue};
      break;
    case kCollectiveCall: start_collective(event, handle); break;
    case kTransferCall: defer(event.transfer_call.is_captured, event.transfer_call.type, handle); break;
    case kKernelLaunch:
      handle.kind = HandleKind::kernel_launch;
      begin_launch(event.kernel_launch.stream);
      break;
    case kCollectiveTask:
      if (parent.kind == HandleKind::deferred_call) announce_collective(signature_of_task(event, parent.type));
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
  if (!thread.is_in_group) deferred_ = launched_;  // their group has come to nothing
  if (are_tasks_prompt_) announced_ = launched_;
  const bool is_behind_tasks = announced_ < launched_;
  trace::Record record{};
  record.kind = trace::RecordKind::call;
  record.flags = thread.is_in_group ? trace::kGroupedRecord : 0;
  record.signature = signature_of_collective(call.function, call.count, type_named(call.type), call.root);
  // Some versions announce no task for a broadcast.
  const bool has_task = record.signature.operation != Operation::broadcast;
  if (call.is_captured || (has_task && (thread.is_in_group || is_behind_tasks))) {
    if (!call.is_captured) ++deferred_;
    defer(call.is_captured, call.type, handle);
    return;
  }
  if (is_behind_tasks) {
    held_.push_back({record, caller_for_later(), launched_});
    return;
  }
  if (const cuda::Lane* lane = lane_on(call.stream)) {
    record.end = {lane->ref(), 2 * (lane->launches + 1)};
    record.behind = cuda::behind_lane(*lane);
  }
  record_call(writer_, *entry_, record, trace::Progress::unknown);
  if (!thread.is_in_group) {
    thread.next_wait.subject = record.subject;
    thread.next_wait.index = record.position.calls();
  }
}

Caller Calls::caller_for_later() const {
  Caller caller = find_caller(writer_);
  caller.python.in_handler = false;  // only its own thread could read the exception
  return caller;
}

void Calls::announce_collective(const trace::Signature& signature) {
  record_task(signature);
  are_tasks_prompt_ = launching_thread_ == &this_thread();
  for (++announced_; !held_.empty() && held_.front().after <= announced_; held_.erase(held_.begin()))
    record_call(writer_, *entry_, held_.front().record, trace::Progress::unknown, 0, held_.front().caller);
}

// A graph's replays are announced only on ranks that use the network, so no rank counts them.
void Calls::defer(bool is_captured, const char* type, Handle& handle) {
  if (is_captured) {
    trace::store(entry_->has_unrecorded_waits, 1);
    return;
  }
  handle.kind = HandleKind::deferred_call;
  handle.type = type_named(type);
  caller_of_deferred_ = caller_for_later();
  deferred_flags_ = calling().is_in_group ? trace::kGroupedRecord : 0;
}

// On another thread than the launch's, later launches may have been made since, so its markers are not known.
void Calls::record_task(trace::Signature signature) {
  const bool follows_launch = launching_thread_ == &this_thread();
  trace::Record record = follows_launch ? launch_ : trace::Record{};
  record.kind = trace::RecordKind::call;
  record.flags = deferred_flags_;
  record.signature = signature;
  const RecordedCall call = record_call(writer_, *entry_, record, trace::Progress::unknown, 0, caller_of_deferred_);
  if (follows_launch && launch_.batch == 0) launch_.batch = call.sequence + 1;
}

cuda::Lane* Calls::lane_on(CUstream stream) const {
  if (cuda::driver() == nullptr) return nullptr;
  CUcontext context = cuda::is_default(stream) ? context_ : nullptr;
  const cuda::ScopedContext scope(context);
  return cuda::capture_on(stream) ? nullptr : cuda::Lane::find(writer_, writer_.ref_of(entry_), stream, context);
}

void Calls::begin_launch(CUstream stream) {
  CallingThread& thread = calling();
  thread.end_wait();
  if (std::exchange(launched_, deferred_) != deferred_) are_tasks_prompt_ = false;
  launching_thread_ = &this_thread();
  launch_ = {};
  thread.launching = lane_on(stream);
  if (cuda::Lane* lane = thread.launching) {
    launch_.behind = cuda::behind_lane(*lane);
    launch_.end = {lane->ref(), 2 * ++lane->launches};
    lane->mark(launch_.end.value - 1);
  }
}

void Calls::end_group() {
  trace::Writer* writer = recorder();
  CallingThread& thread = calling();
  if (writer != nullptr && thread.next_wait.kind != trace::WaitKind::none)
    thread.wait.emplace(*writer, thread.next_wait);
}

void Calls::stop(const Handle& handle) {
  if (handle.kind == HandleKind::group_call) calling().end_wait();
  if (handle.kind != HandleKind::kernel_launch) return;
  if (cuda::Lane* lane = std::exchange(calling().launching, nullptr)) {
    lane->mark(2 * lane->launches);
    cuda::note_launch({&lane, 1});
  }
}

// NCCL does not say how it ended. Of an aborted one nothing is concluded while its process runs on.
void Calls::retire() {
  const std::scoped_lock lock(lock_);
  trace::CommunicatorEntry* entry = std::exchange(entry_, nullptr);
  if (entry == nullptr || recorder() == nullptr) return;
  trace::store(entry->state, trace::CommunicatorState::aborted);
  cuda::release_lanes(writer_.ref_of(entry));
  retire_communicator(writer_, *entry);
}

}  // namespace whyhang::interpose::nccl::profiler
