// An NCCL whose calls do nothing, so that what remains is the cost of recording them.
#include <nccl.h>

ncclResult_t ncclCommInitAll(ncclComm_t* communicators, int, const int*) {
  communicators[0] = reinterpret_cast<ncclComm_t>(new int);
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void*, void*, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t) {
  return ncclSuccess;
}

ncclResult_t pncclAllReduce(const void*, void*, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t) {
  return ncclSuccess;
}
