#include "core/stream.h"

#include <pthread.h>

#include <map>
#include <thread>
#include <utility>

#include "core/device.h"
#include "core/host_wait.h"
#include "core/shutdown.h"
#include "core/switches.h"

namespace emulator {
namespace {

// The latest work on each device that whatever is queued later must wait for, on any stream.
class Blockers {
 public:
  Marker on(int device) {
    std::lock_guard lock(mutex_);
    return latest_[device];
  }
  void set(int device, const Marker& marker) {
    std::lock_guard lock(mutex_);
    latest_[device] = marker;
  }

 private:
  std::mutex mutex_;
  std::map<int, Marker> latest_;
};

Blockers& blockers() {
  static auto* const all = new Blockers;
  return *all;
}

bool holds_other_streams(WorkKind kind) {
  const std::string_view chosen = switches::kHoldsOtherStreams.choice({"events", "writes", "all"});
  const bool is_chosen = chosen == "all" || (chosen == "events" && kind == WorkKind::kEvent) ||
                         (chosen == "writes" && kind == WorkKind::kStreamWrite);
  return is_chosen && switches::kMaxConnections.text() == "1";
}

}  // namespace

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

Marker Stream::enqueue(Work work, WorkKind kind) {
  if (options_.is_default) {
    for (const auto& other : device(options_.device).blocking_streams()) wait_for(other->end());
  } else if (!options_.non_blocking) {
    wait_for(device(options_.device).default_stream().end());
  }
  wait_for(blockers().on(options_.device));
  Marker end_of_work = push(std::move(work));
  if (holds_other_streams(kind)) blockers().set(options_.device, end_of_work);
  return end_of_work;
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
