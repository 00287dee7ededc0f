#include "core/stream.h"

#include <pthread.h>

#include <thread>
#include <utility>

#include "core/device.h"
#include "core/host_wait.h"
#include "core/shutdown.h"

namespace emulator {

bool Marker::reached() const {
  if (!stream) return true;
  std::lock_guard lock(stream->mutex_);
  return stream->finished_ >= position;
}

void Marker::wait() const {
  if (reached()) return;
  HostWait waiting;
  std::unique_lock lock(stream->mutex_);
  stream->work_finished_.wait(lock, [this] { return stream->finished_ >= position; });
}

void Marker::wait_until(Clock::time_point deadline) const {
  if (reached()) return;
  std::unique_lock lock(stream->mutex_);
  stream->work_finished_.wait_until(lock, deadline, [this] { return stream->finished_ >= position; });
}

Marker Stream::enqueue(Work work) {
  if (options_.is_default) {
    for (const auto& other : device(options_.device).blocking_streams()) wait_for(other->end());
  } else if (!options_.non_blocking) {
    wait_for(device(options_.device).default_stream().end());
  }
  return push(std::move(work));
}

void Stream::wait_for(const Marker& marker) {
  if (marker.stream.get() == this || marker.reached()) return;
  push([marker] {
    std::unique_lock lock(marker.stream->mutex_);
    marker.stream->work_finished_.wait(lock, [&] { return marker.stream->finished_ >= marker.position; });
  });
}

Marker Stream::end() {
  std::lock_guard lock(mutex_);
  return {shared_from_this(), queued_};
}

void Stream::close() {
  std::lock_guard lock(mutex_);
  closed_ = true;
  work_arrived_.notify_one();
}

Marker Stream::push(Work work) {
  std::lock_guard lock(mutex_);
  if (queued_ == 0) {  // PyTorch makes over a hundred streams and uses a few.
    drain_streams_at_exit();
    std::thread([self = shared_from_this()] { self->run(); }).detach();
  }
  queue_.push_back(std::move(work));
  work_arrived_.notify_one();
  return {shared_from_this(), ++queued_};
}

void Stream::run() {
  pthread_setname_np(pthread_self(), "emulated_stream");
  std::unique_lock lock(mutex_);
  while (true) {
    work_arrived_.wait(lock, [this] { return closed_ || !queue_.empty(); });
    if (queue_.empty()) return;
    Work work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    work();
    work = nullptr;
    lock.lock();
    ++finished_;
    work_finished_.notify_all();
  }
}

}  // namespace emulator
