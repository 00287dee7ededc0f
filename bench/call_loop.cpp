// Times all_reduce through the dynamic linker, as a framework calls it, against the no-op itself and against the least
// that any recorder must do.
#include <nccl.h>

#include <atomic>
#include <chrono>
#include <ctime>
#include <future>

namespace {

template <typename Call>
double nanoseconds_per(int calls, const Call& call) {
  const auto started = std::chrono::steady_clock::now();
  for (int made = 0; made < calls; ++made) call();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - started).count() / calls;
}

}  // namespace

extern "C" double nanoseconds_per_call(int calls, bool through_the_linker) {
  thread_local ncclComm_t own = nullptr;  // as in a job, one thread uses a communicator
  if (own == nullptr) ncclCommInitAll(&own, 1, nullptr);
  // The twin name is NCCL's own way past a preloaded library.
  auto* all_reduce = through_the_linker ? ncclAllReduce : pncclAllReduce;
  return nanoseconds_per(calls, [=, communicator = own] {
    all_reduce(nullptr, nullptr, 1024, ncclFloat32, ncclSum, communicator, nullptr);
  });
}

extern "C" double nanoseconds_per_call_on_new_thread(int calls) {
  return std::async(std::launch::async, nanoseconds_per_call, calls, true).get();
}

extern "C" double nanoseconds_per_clock_read_and_store(int calls) {
  static std::atomic<long> latest = 0;
  return nanoseconds_per(calls, [] {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    latest.store(now.tv_nsec, std::memory_order_release);
  });
}
