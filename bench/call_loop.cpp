// Times all_reduce through the dynamic linker, as a framework calls it, against the no-op itself.
#include <nccl.h>

#include <chrono>
#include <future>

extern "C" double nanoseconds_per_call(int calls, bool through_the_linker) {
  static ncclComm_t communicator = nullptr;
  if (communicator == nullptr) ncclCommInitAll(&communicator, 1, nullptr);
  // The twin name is NCCL's own way past a preloaded library.
  auto* all_reduce = through_the_linker ? ncclAllReduce : pncclAllReduce;
  const auto started = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call)
    all_reduce(nullptr, nullptr, 1024, ncclFloat32, ncclSum, communicator, nullptr);
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - started).count() / calls;
}

extern "C" double nanoseconds_per_call_on_new_thread(int calls) {
  return std::async(std::launch::async, nanoseconds_per_call, calls, true).get();
}
