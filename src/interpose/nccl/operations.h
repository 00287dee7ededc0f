// NCCL's collectives, sends, receives and groups.
#pragma once

#include <cstddef>
#include <optional>

#include "interpose/cuda/batch.h"
#include "interpose/nccl/api.h"

namespace whyhang::interpose::nccl {

struct Arguments {
  trace::Operation operation;
  std::size_t count;
  ncclDataType_t type;
  ncclComm_t communicator;
  cudaStream_t stream;
  int peer = trace::kNoPeer;
  std::optional<ncclRedOp_t> reduction;
};

// The batch that the call has joined, or null if it is not recorded.
cuda::Batch* record(const Arguments& arguments);
ncclResult_t conclude(cuda::Batch& batch, ncclResult_t result);
// For a call that an exception, or the end of its thread, has cut short.
void abandon(cuda::Batch& batch);

template <typename... Args>
[[gnu::always_inline]] inline ncclResult_t issue(const Arguments& arguments, Real<Args...> real,
                                                 std::type_identity_t<Args>... forwarded) {
  cuda::Batch* batch = record(arguments);
  if (batch == nullptr) return forward(real, forwarded...);
  OnLeave leave([batch](bool has_raised) {
    if (has_raised) abandon(*batch);
  });
  const ncclResult_t result = forward(real, forwarded...);
  leave.returned();
  return conclude(*batch, result);
}

// What the life of a communicator means for its calls.
void prepare_for_calls();
bool is_in_group();
void note_poll(trace::CommunicatorEntry& communicator, ncclResult_t state);
void note_abort(const trace::CommunicatorEntry& communicator);

// `Tail` is empty, or the trailing configuration of the ...Config functions.
template <typename... Tail>
struct Collectives {
  template <typename... Middle>
  using Function = Real<const void*, void*, std::size_t, ncclDataType_t, Middle..., ncclComm_t, cudaStream_t, Tail...>;

  template <trace::Operation kOperation>
  static ncclResult_t plain(Function<> real, const void* input, void* output, std::size_t count, ncclDataType_t type,
                            ncclComm_t communicator, cudaStream_t stream, Tail... tail) {
    return issue({kOperation, count, type, communicator, stream}, real, input, output, count, type, communicator,
                 stream, tail...);
  }
  template <trace::Operation kOperation>
  static ncclResult_t rooted(Function<int> real, const void* input, void* output, std::size_t count,
                             ncclDataType_t type, int root, ncclComm_t communicator, cudaStream_t stream,
                             Tail... tail) {
    return issue({kOperation, count, type, communicator, stream, root}, real, input, output, count, type, root,
                 communicator, stream, tail...);
  }
  template <trace::Operation kOperation>
  static ncclResult_t reducing(Function<ncclRedOp_t> real, const void* input, void* output, std::size_t count,
                               ncclDataType_t type, ncclRedOp_t reduction, ncclComm_t communicator, cudaStream_t stream,
                               Tail... tail) {
    return issue({kOperation, count, type, communicator, stream, trace::kNoPeer, reduction}, real, input, output, count,
                 type, reduction, communicator, stream, tail...);
  }
  static ncclResult_t reduce(Function<ncclRedOp_t, int> real, const void* input, void* output, std::size_t count,
                             ncclDataType_t type, ncclRedOp_t reduction, int root, ncclComm_t communicator,
                             cudaStream_t stream, Tail... tail) {
    return issue({trace::Operation::reduce, count, type, communicator, stream, root, reduction}, real, input, output,
                 count, type, reduction, root, communicator, stream, tail...);
  }
};

ncclResult_t broadcast_in_place(Real<void*, std::size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t> real,
                                void* buffer, std::size_t count, ncclDataType_t type, int root, ncclComm_t communicator,
                                cudaStream_t stream);
ncclResult_t send_to(Real<const void*, std::size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t> real,
                     const void* buffer, std::size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                     cudaStream_t stream);
ncclResult_t recv_from(Real<void*, std::size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t> real, void* buffer,
                       std::size_t count, ncclDataType_t type, int peer, ncclComm_t communicator, cudaStream_t stream);

ncclResult_t wait_for_signal(Real<int, void*, ncclComm_t, cudaStream_t> real, int count, void* signals,
                             ncclComm_t communicator, cudaStream_t stream);

ncclResult_t group_start(Real<> real);
ncclResult_t group_end(Real<> real);
ncclResult_t group_simulate_end(Real<void*> real, void* information);

}  // namespace whyhang::interpose::nccl
