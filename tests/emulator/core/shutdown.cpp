#include "core/shutdown.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "core/device.h"

namespace emulator {
namespace {

constexpr std::chrono::seconds kGrace{3};

// A forked child has copies of the queues but none of their threads.
std::atomic<pid_t> process_with_work = 0;

}  // namespace

void drain_streams() {
  if (process_with_work.exchange(0) != getpid()) return;
  const auto deadline = Clock::now() + kGrace;
  for (int index = 0; index < device_count(); ++index) {
    for (const auto& stream : device(index).streams()) stream->end().wait_until(deadline);
  }
}

void drain_streams_at_exit() {
  static std::once_flag once;
  std::call_once(once, [] {
    process_with_work = getpid();
    std::atexit(drain_streams);
  });
}

}  // namespace emulator
