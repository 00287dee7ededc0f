#pragma once

namespace emulator {

// The functions of Python's C API that hand over its global lock.
struct InterpreterLock {
  int (*is_held)();
  void* (*release)();
  void (*acquire)(void*);
};

// Streams that run kernels written in Python need that lock. A GPU does not, so its callers may hold it as they wait.
// Null turns this off.
void release_during_host_waits(const InterpreterLock* lock);

// Spans every wait of an application thread for a stream or a peer.
class HostWait {
 public:
  HostWait();
  ~HostWait() noexcept(false);  // Python ends a daemon thread by unwinding it from `acquire`.
  HostWait(const HostWait&) = delete;
  HostWait& operator=(const HostWait&) = delete;

 private:
  const InterpreterLock* lock_;
  void* interpreter_state_ = nullptr;
};

}  // namespace emulator
