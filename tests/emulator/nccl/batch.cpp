#include "nccl/batch.h"

#include <cuda.h>

#include <algorithm>

#include "core/event.h"
#include "core/host_wait.h"
#include "core/launch.h"

namespace emulator::nccl {
namespace {

Function plain_kernel{"ncclDevKernel_Emulated"};
Function symmetric_kernel{"ncclSymkDevKernel_Emulated"};

cudaError_t order(Stream& earlier, Stream& later) {
  if (&earlier == &later) return cudaSuccess;
  Event event(earlier.options().device, /*timed=*/false);
  const cudaError_t error = event.record(earlier);
  return error ? error : event.hold_back(later);
}

// As NCCL does it: the arguments are one block in `extra`.
cudaError_t launch_on(cudaStream_t stream, Function& kernel, const Step& step) {
  uint64_t arguments = 0;
  size_t bytes = sizeof arguments;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &arguments, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                   CU_LAUNCH_PARAM_END};
  return launch_kernel({.call = Launch::kKernelEx, .function = &kernel, .stream = stream, .extra = extra}, step);
}

}  // namespace

ncclResult_t Batch::add(cudaStream_t handle, const Operation& operation) {
  Stream& stream = stream_of(handle, communicator_->device());
  if (streams_.empty()) {
    // Another thread may launch.
    first_handle_ = handle == cudaStreamPerThread ? handle_of(stream) : handle;
  } else if (capture_point(stream).capture != capture_point(*streams_.front()).capture) {
    return ncclInvalidUsage;
  }
  if (std::ranges::find(streams_, &stream) == streams_.end()) streams_.push_back(&stream);
  operations_.push_back(operation);
  return ncclSuccess;
}

ncclResult_t Batch::connect_collectives() const {
  if (std::ranges::all_of(operations_, &Operation::is_point_to_point)) return ncclSuccess;
  if (std::exchange(communicator_->collectives_connected, true)) return ncclSuccess;
  HostWait waiting;
  return communicator_->barrier(Lane::kConnectCollectives) ? ncclSuccess : ncclInternalError;
}

Communicator::Peers Batch::new_peers() const {
  Communicator::Peers peers;
  for (const Operation& operation : operations_) {
    const std::pair peer(operation.root_or_peer, operation.kind == Kind::kSend ? Transfer::kSend : Transfer::kReceive);
    if (operation.is_point_to_point() && peer.first != communicator_->rank() &&
        !communicator_->connected_peers.contains(peer))
      peers.insert(peer);
  }
  return peers;
}

ncclResult_t Batch::connect_peers() const {
  std::vector<Transfer> greetings;
  for (const auto& [peer, direction] : new_peers()) {
    communicator_->connected_peers.emplace(peer, direction);
    greetings.push_back({direction, peer});
  }
  HostWait waiting;
  return communicator_->exchange(Lane::kConnectPeers, greetings) ? ncclSuccess : ncclInternalError;
}

ncclResult_t Batch::launch() const {
  const auto count_with_itself = [&](Kind kind) {
    return std::ranges::count_if(operations_, [&](const Operation& operation) {
      return operation.kind == kind && operation.root_or_peer == communicator_->rank();
    });
  };
  if (count_with_itself(Kind::kSend) != count_with_itself(Kind::kReceive)) return ncclInvalidUsage;
  const ScopedContext context(communicator_->device());
  const Work work = [communicator = communicator_, operations = operations_, faults = Faults::requested()] {
    run(*communicator, operations, faults);
  };
  const Step step = [communicator = communicator_, held = communicator_->graph_reference(), work](Stream& stream) {
    communicator->launch(stream, work);
  };
  Stream& first = *streams_.front();
  for (Stream* stream : streams_) {
    if (order(*stream, first)) return ncclUnhandledCudaError;
  }
  if (launch_on(first_handle_, communicator_->has_windows ? symmetric_kernel : plain_kernel, step))
    return ncclUnhandledCudaError;
  for (Stream* stream : streams_) {
    if (order(first, *stream)) return ncclUnhandledCudaError;
  }
  return ncclSuccess;
}

}  // namespace emulator::nccl
