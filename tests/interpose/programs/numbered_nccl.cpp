// A few of NCCL's names, which answer with the number of their copy.
#include <cstddef>

extern "C" {
int ncclCommInitAll(void*, int, const int*) { return COPY; }
int ncclCommFinalize(void*) { return COPY; }
int ncclBroadcast(const void*, void*, std::size_t, int, int, void*, void*) { return COPY; }
int ncclBcast(void* buffer, std::size_t count, int type, int root, void* communicator, void* stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, communicator, stream);
}
int ncclGroupStart() { return COPY; }
int ncclGroupEnd() { return ncclGroupStart(); }  // compiles to a jump, so it returns to its caller's caller
}
