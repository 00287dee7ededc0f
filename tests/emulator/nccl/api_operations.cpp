// NCCL's calls that communicate.

#include <nccl.h>

#include <cstring>

#include "core/memory.h"
#include "nccl/group.h"
#include "nccl/handles.h"
#include "nccl/reduction.h"

using namespace emulator;
using namespace emulator::nccl;

namespace {

ncclResult_t check_and_add(const std::shared_ptr<Communicator>& communicator, cudaStream_t stream,
                           Operation operation) {
  if (communicator->revoked || communicator->suspended) return fail_group(ncclInvalidUsage);
  if (width_of(operation.type) == 0 || operation.root_or_peer < 0 || operation.root_or_peer >= communicator->size()) {
    return fail_group(ncclInvalidArgument);
  }
  if (operation.reduction >= ncclNumOps) {
    operation.premultiplier = communicator->user_reductions.find(std::exchange(operation.reduction, ncclNumOps));
    if (!operation.premultiplier || operation.premultiplier->type != operation.type) {
      return fail_group(ncclInvalidArgument);
    }
  }
  if (operation.count == 0 && !operation.is_point_to_point()) return ncclSuccess;  // NCCL drops these locally.
  return add_to_group(communicator, stream, operation);
}

ncclResult_t submit(ncclComm_t handle, cudaStream_t stream, const Operation& operation) {
  std::shared_ptr<Communicator> communicator;
  if (const ncclResult_t error = find_ready(handle, communicator)) return fail_group(error);
  return conclude(handle, *communicator, check_and_add(communicator, stream, operation));
}

}  // namespace

ncclResult_t ncclGroupStart() {
  start_group();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() { return end_group(); }

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 22, 0)
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* info) {
  static constexpr ncclSimInfo_t kInitial = NCCL_SIM_INFO_INITIALIZER;
  if (!info) return end_group();
  if (info->magic != kInitial.magic) fail_group(ncclInvalidArgument);
  const ncclResult_t result = discard_group();
  if (result == ncclSuccess && !in_group()) info->estimatedTime = 1;
  return result;
}
#endif

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* reduction, void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  std::shared_ptr<Communicator> communicator;
  if (const ncclResult_t error = find_ready(comm, communicator)) return error;
  if (!reduction || !scalar || width_of(type) == 0) return ncclInvalidArgument;
  Premultiplier premultiplier{type};
  if (residence == ncclScalarDevice) {
    premultiplier.on_device = backing_of(scalar);
  } else {
    std::memcpy(premultiplier.immediate.data(), scalar, width_of(type));
  }
  *reduction = communicator->user_reductions.create(premultiplier);
  return ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t reduction, ncclComm_t comm) {
  const auto communicator = communicator_of(comm);
  return communicator && communicator->user_reductions.destroy(reduction) ? ncclSuccess : ncclInvalidArgument;
}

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
