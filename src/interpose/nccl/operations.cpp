#include "interpose/nccl/operations.h"

#include <array>

#include "interpose/core/recorder.h"
#include "interpose/nccl/communicators.h"

namespace whyhang::interpose::nccl {
namespace {

// The calls of the thread's open group, as far as they fit, in case the group launches nothing.
struct OpenGroup {
  unsigned depth;
  std::size_t size;
  std::array<IssuedCall, 256>* calls;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local OpenGroup open_group{};

trace::DataType data_type_of(ncclDataType_t type) {
  using enum trace::DataType;
  constexpr std::array kTypes{int8,    uint8,   int32,   uint32,   int64,         uint64,
                              float16, float32, float64, bfloat16, float8_e4m3fn, float8_e5m2};
  static_assert(kTypes[ncclUint64] == uint64 && kTypes[ncclFloat32] == float32);
  return static_cast<std::size_t>(type) < kTypes.size() ? kTypes[type] : unknown;
}

// The handle of a PreMulSum differs from rank to rank, and its scalar may be on the device.
trace::Reduction reduction_of(ncclRedOp_t reduction) {
  using enum trace::Reduction;
  constexpr std::array kReductions{SUM, PRODUCT, MAX, MIN, AVG};
  static_assert(kReductions[ncclMax] == MAX && kReductions[ncclAvg] == AVG);
  return static_cast<std::size_t>(reduction) < kReductions.size() ? kReductions[reduction] : PREMUL_SUM;
}

bool is_rejection(ncclResult_t result) { return result == ncclInvalidArgument || result == ncclInvalidUsage; }

void leave_group(bool launched) {
  if (open_group.depth == 0 || --open_group.depth > 0) return;
  trace::Writer* writer = recorder();
  for (; !launched && writer != nullptr && open_group.size > 0; --open_group.size) {
    const IssuedCall& call = (*open_group.calls)[open_group.size - 1];
    withdraw_call(*writer, *call.communicator, call.recorded);
  }
  open_group.size = 0;
}

}  // namespace

IssuedCall before_call(const Arguments& arguments) {
  trace::Writer* writer = inside_nccl ? nullptr : recorder();
  trace::CommunicatorEntry* communicator =
      writer == nullptr ? nullptr : communicator_of(*writer, arguments.communicator);
  if (communicator == nullptr) return {};
  const trace::Signature signature{
      arguments.count, arguments.peer, arguments.operation, data_type_of(arguments.type),
      arguments.reduction ? reduction_of(*arguments.reduction) : trace::Reduction::unknown};
  return {communicator,
          record_call(*writer, *communicator,
                      {.signature = signature, .stream = reinterpret_cast<std::uintptr_t>(arguments.stream)})};
}

ncclResult_t after_call(const IssuedCall& call, ncclResult_t result) {
  trace::Writer* writer = call.communicator == nullptr ? nullptr : recorder();
  if (writer == nullptr) return result;
  if (is_rejection(result)) {
    withdraw_call(*writer, *call.communicator, call.recorded);
  } else if (!accepted(result)) {
    writer->conclude(call.recorded.sequence, trace::Progress::failed);
  } else if (open_group.depth > 0) {
    if (open_group.calls == nullptr) open_group.calls = new std::array<IssuedCall, 256>;
    if (open_group.size < open_group.calls->size()) (*open_group.calls)[open_group.size++] = call;
  }
  return result;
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
  return issue({trace::Operation::send, count, type, communicator, stream, peer}, real, buffer, count, type, peer,
               communicator, stream);
}

ncclResult_t recv_from(Real<void*, std::size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t> real, void* buffer,
                       std::size_t count, ncclDataType_t type, int peer, ncclComm_t communicator, cudaStream_t stream) {
  return issue({trace::Operation::recv, count, type, communicator, stream, peer}, real, buffer, count, type, peer,
               communicator, stream);
}

ncclResult_t group_start(Real<> real) {
  if (!inside_nccl) ++open_group.depth;
  return forward(real);
}

ncclResult_t group_end(Real<> real) {
  if (inside_nccl) return real();
  const ncclResult_t result = forward(real);
  leave_group(!is_rejection(result));
  if (open_group.depth == 0 && result == ncclSuccess) adopt_finished_children();
  return result;
}

ncclResult_t group_simulate_end(Real<void*> real, void* information) {
  if (!inside_nccl) leave_group(false);
  return forward(real, information);
}

}  // namespace whyhang::interpose::nccl
