// A preloaded library that prints which thread calls ncclAllReduce, and how NCCL can be found from there.

#include <dlfcn.h>
#include <nccl.h>
#include <pthread.h>

#include <cstdio>

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                           ncclComm_t comm, cudaStream_t stream) {
  char thread[16] = "";
  pthread_getname_np(pthread_self(), thread, sizeof thread);
  std::fprintf(stderr, "spy: thread=%s scope=%s\n", thread, dlsym(RTLD_NEXT, __func__) ? "global" : "local");
  void* library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD);
  if (!library) return ncclSystemError;
  const auto next = reinterpret_cast<decltype(&ncclAllReduce)>(dlsym(library, __func__));
  return next(input, output, count, type, reduction, comm, stream);
}
