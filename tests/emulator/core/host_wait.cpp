#include "core/host_wait.h"

#include <atomic>

namespace emulator {
namespace {

std::atomic<const InterpreterLock*> interpreter_lock;

}  // namespace

void release_during_host_waits(const InterpreterLock* lock) { interpreter_lock = lock; }

HostWait::HostWait() : lock_(interpreter_lock) {
  if (lock_ && lock_->is_held()) interpreter_state_ = lock_->release();
}

// NOLINTNEXTLINE(bugprone-unsafe-to-allow-exceptions)
HostWait::~HostWait() noexcept(false) {
  if (interpreter_state_) lock_->acquire(interpreter_state_);
}

}  // namespace emulator
