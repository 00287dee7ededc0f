#include "interpose/nccl/operations.h"

#include <array>

#include "interpose/cuda/kernels.h"
#include "interpose/cuda/marker_method.h"
#include "interpose/nccl/communicators.h"
#include "interpose/recorder/recorder.h"

namespace whyhang::interpose::nccl {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local unsigned group_depth = 0;

constexpr int kUntold = -1;

[[gnu::cold, gnu::noinline]] void learn_device(trace::CommunicatorEntry& communicator, ncclComm_t handle) {
  int device = 0;
  communicator.device = ask("ncclCommCuDevice", handle, device) ? device + 1 : kUntold;
}

int device_of(trace::CommunicatorEntry& communicator, ncclComm_t handle) {
  if (communicator.device == 0) learn_device(communicator, handle);
  return communicator.device == kUntold ? kUntold : communicator.device - 1;
}

trace::DataType data_type_of(ncclDataType_t type) {
  using enum trace::DataType;
  static constexpr std::array kTypes{int8,    uint8,   int32,   uint32,   int64,         uint64,
                                     float16, float32, float64, bfloat16, float8_e4m3fn, float8_e5m2};
  static_assert(kTypes[ncclUint64] == uint64 && kTypes[ncclFloat32] == float32);
  return static_cast<std::size_t>(type) < kTypes.size() ? kTypes[type] : unknown;
}

// The handle of a PreMulSum differs from rank to rank, and its scalar may be on the device.
trace::Reduction reduction_of(ncclRedOp_t reduction) {
  using enum trace::Reduction;
  static constexpr std::array kReductions{SUM, PRODUCT, MAX, MIN, AVG};
  static_assert(kReductions[ncclMax] == MAX && kReductions[ncclAvg] == AVG);
  return static_cast<std::size_t>(reduction) < kReductions.size() ? kReductions[reduction] : PREMUL_SUM;
}

cuda::Outcome outcome_of(ncclResult_t result) {
  if (result == ncclSuccess) return cuda::Outcome::launched;
  if (result == ncclInProgress) return cuda::Outcome::launching;
  return was_refused(result) ? cuda::Outcome::rejected : cuda::Outcome::failed;
}

void note_error(trace::CommunicatorEntry& communicator, ncclResult_t result) {
  std::uint8_t none = 0;
  if (communicator.state == trace::CommunicatorState::open)
    trace::compare_exchange(communicator.error, none, static_cast<std::uint8_t>(result));
}

// Leaves one level, and says whether that was the last.
bool leave_outermost_group() {
  if (inside_nccl || group_depth == 0) return false;
  return --group_depth == 0;
}

}  // namespace

// Flat, since the calls between its dozen parts would take a third of its time. What is rare is marked noinline.
[[gnu::hot, gnu::flatten]] cuda::Batch* record(const Arguments& arguments) {
  trace::Writer* writer = inside_nccl ? nullptr : recorder();
  trace::CommunicatorEntry* communicator =
      writer == nullptr ? nullptr : communicator_of(*writer, arguments.communicator);
  if (communicator == nullptr) return nullptr;
  const trace::Signature signature{
      arguments.count, arguments.peer, arguments.operation, data_type_of(arguments.type),
      arguments.reduction ? reduction_of(*arguments.reduction) : trace::Reduction::unknown};
  cuda::Batch& batch = cuda::Batch::of_this_thread();
  batch.add(*writer, {communicator, signature, device_of(*communicator, arguments.communicator), group_depth > 0},
            arguments.stream);
  if (group_depth == 0) batch.begin();
  return &batch;
}

[[gnu::hot, gnu::flatten]] ncclResult_t conclude(cuda::Batch& batch, ncclResult_t result) {
  if (outcome_of(result) == cuda::Outcome::failed) note_error(batch.last_communicator(), result);
  if (group_depth == 0) {
    batch.end(outcome_of(result));
  } else if (outcome_of(result) == cuda::Outcome::rejected) {
    batch.withdraw_last();
  }
  return result;
}

void abandon(cuda::Batch& batch) {
  if (group_depth == 0) batch.end(cuda::Outcome::failed);
}

bool is_in_group() { return group_depth > 0; }

void prepare_for_calls() {
  cuda::choose_marker_method();
  cuda::start_kernel_tracking();
}

void note_poll(trace::CommunicatorEntry& communicator, ncclResult_t state) {
  if (state == ncclSuccess) cuda::Batch::finish_launching(communicator);
  // A transport reports a message that is too long as invalid usage.
  if (outcome_of(state) == cuda::Outcome::failed || state == ncclInvalidUsage) note_error(communicator, state);
}

// An abort frees the streams, and their markers would then say that the stuck calls had finished.
void note_abort(const trace::CommunicatorEntry& communicator) {
  if (const trace::Writer* writer = recorder()) cuda::freeze_timelines(writer->ref_of(&communicator));
}

ncclResult_t broadcast_in_place(Real<void*, std::size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t> real,
                                void* buffer, std::size_t count, ncclDataType_t type, int root, ncclComm_t communicator,
                                cudaStream_t stream) {
  return issue({trace::Operation::broadcast, count, type, communicator, stream, root}, real, buffer, count, type, root,
               communicator, stream);
}

ncclResult_t send_to(Real<const void*, std::size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t> real,
                     const void* buffer, std::size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                     cudaStream_t stream) {
  const ScopedValue<const void*> transferred(this_thread().buffer, buffer);
  return issue({trace::Operation::send, count, type, communicator, stream, peer}, real, buffer, count, type, peer,
               communicator, stream);
}

ncclResult_t recv_from(Real<void*, std::size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t> real, void* buffer,
                       std::size_t count, ncclDataType_t type, int peer, ncclComm_t communicator, cudaStream_t stream) {
  const ScopedValue<const void*> transferred(this_thread().buffer, buffer);
  return issue({trace::Operation::recv, count, type, communicator, stream, peer}, real, buffer, count, type, peer,
               communicator, stream);
}

ncclResult_t wait_for_signal(Real<int, void*, ncclComm_t, cudaStream_t> real, int count, void* signals,
                             ncclComm_t communicator, cudaStream_t stream) {
  note_unrecorded_waits(communicator);
  return forward(real, count, signals, communicator, stream);
}

ncclResult_t group_start(Real<> real) {
  if (!inside_nccl) ++group_depth;
  return forward(real);
}

ncclResult_t group_end(Real<> real) {
  if (!leave_outermost_group()) return forward(real);
  cuda::Batch& batch = cuda::Batch::of_this_thread();
  batch.begin();
  OnLeave leave([&](bool has_raised) {
    if (has_raised) abandon(batch);
  });
  const ncclResult_t result = forward(real);
  leave.returned();
  batch.end(outcome_of(result));
  if (result == ncclSuccess) adopt_finished_children();
  return result;
}

ncclResult_t group_simulate_end(Real<void*> real, void* information) {
  if (leave_outermost_group()) cuda::Batch::of_this_thread().end(cuda::Outcome::rejected);
  return forward(real, information);
}

}  // namespace whyhang::interpose::nccl
