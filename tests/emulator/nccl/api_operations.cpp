// NCCL's calls that communicate.

#include <nccl.h>

#include "nccl/group.h"
#include "nccl/handles.h"
#include "nccl/reduction.h"

using namespace emulator;
using namespace emulator::nccl;

namespace {

ncclResult_t submit(ncclComm_t handle, cudaStream_t stream, const Operation& operation) {
  const auto communicator = communicator_of(handle);
  if (!communicator || width_of(operation.type) == 0 || operation.reduction >= ncclNumOps ||
      operation.root_or_peer < 0 || operation.root_or_peer >= communicator->size()) {
    return fail_group(ncclInvalidArgument);
  }
  if (operation.count == 0 && !operation.is_point_to_point()) return ncclSuccess;  // NCCL drops these locally.
  return add_to_group(communicator, stream_of(stream, communicator->device()), operation);
}

}  // namespace

ncclResult_t ncclGroupStart() {
  start_group();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() { return end_group(); }

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return submit(comm, stream, {Kind::kSend, input, nullptr, count, type, ncclSum, peer});
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return submit(comm, stream, {Kind::kReceive, nullptr, output, count, type, ncclSum, peer});
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit(comm, stream, {Kind::kAllReduce, input, output, count, type, reduction});
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  return submit(comm, stream, {Kind::kReduce, input, output, count, type, reduction, root});
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  return submit(comm, stream, {Kind::kReduceScatter, input, output, count, type, reduction});
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit(comm, stream, {Kind::kBroadcast, input, output, count, type, ncclSum, root});
}

// Goes through the public symbol, as in NCCL, so a preloaded library sees both calls.
ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return submit(comm, stream, {Kind::kAllGather, input, output, count, type});
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 3)
ncclResult_t ncclAlltoAll(const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t comm,
                          cudaStream_t stream) {
  return submit(comm, stream, {Kind::kAllToAll, input, output, count, type});
}

ncclResult_t ncclGather(const void* input, void* output, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                        cudaStream_t stream) {
  return submit(comm, stream, {Kind::kGather, input, output, count, type, ncclSum, root});
}

ncclResult_t ncclScatter(const void* input, void* output, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                         cudaStream_t stream) {
  return submit(comm, stream, {Kind::kScatter, input, output, count, type, ncclSum, root});
}
#endif

// A call's own configuration tunes NCCL's kernels, so it changes nothing here.
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 31, 2)
ncclResult_t ncclAllReduceConfig(const void* input, void* output, size_t count, ncclDataType_t type,
                                 ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t*) {
  return submit(comm, stream, {Kind::kAllReduce, input, output, count, type, reduction});
}

ncclResult_t ncclReduceConfig(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                              int root, ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t*) {
  return submit(comm, stream, {Kind::kReduce, input, output, count, type, reduction, root});
}

ncclResult_t ncclReduceScatterConfig(const void* input, void* output, size_t count, ncclDataType_t type,
                                     ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream,
                                     const ncclCollConfig_t*) {
  return submit(comm, stream, {Kind::kReduceScatter, input, output, count, type, reduction});
}

ncclResult_t ncclBroadcastConfig(const void* input, void* output, size_t count, ncclDataType_t type, int root,
                                 ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t*) {
  return submit(comm, stream, {Kind::kBroadcast, input, output, count, type, ncclSum, root});
}

ncclResult_t ncclAllGatherConfig(const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t comm,
                                 cudaStream_t stream, const ncclCollConfig_t*) {
  return submit(comm, stream, {Kind::kAllGather, input, output, count, type});
}

ncclResult_t ncclAlltoAllConfig(const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t comm,
                                cudaStream_t stream, const ncclCollConfig_t*) {
  return submit(comm, stream, {Kind::kAllToAll, input, output, count, type});
}

ncclResult_t ncclGatherConfig(const void* input, void* output, size_t count, ncclDataType_t type, int root,
                              ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t*) {
  return submit(comm, stream, {Kind::kGather, input, output, count, type, ncclSum, root});
}

ncclResult_t ncclScatterConfig(const void* input, void* output, size_t count, ncclDataType_t type, int root,
                               ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t*) {
  return submit(comm, stream, {Kind::kScatter, input, output, count, type, ncclSum, root});
}
#endif
