// How far each SYCL queue has got, by the events of its launches.
//
// A thread of ours asks for their status, but only while one of the job's threads is inside a wait: at any other time
// the job may be taking the runtime down.
#pragma once

#include <deque>
#include <mutex>

#include "interpose/kernels/launch.h"
#include "interpose/sycl/runtime.h"

namespace whyhang::interpose::sycl {

// Never freed: one that the job has released stands for the next that it uses.
class Queue {
 public:
  // Null if the job has too many.
  static Queue* find(trace::Writer& writer, const Runtime& runtime, Handle handle);

  Handle device() const { return device_; }
  trace::Ref device_name() const { return device_name_; }

  // Forwards the launch, and keeps its event.
  void follow(const Launch& launch, trace::Ref alike, Call& call, std::size_t event_parameter);
  // A launch counts as unfinished only while it is being watched.
  void update_if_watched();
  void stop_watching();
  void close();

 private:
  struct Pending {
    Handle event = nullptr;  // none if the launch failed
    bool is_submitted = false;
  };

  explicit Queue(trace::Writer& writer);
  bool open(const Runtime& runtime, Handle handle, trace::Writer& writer);
  void drop_finished(bool all = false);

  std::mutex mutex_;
  trace::TimelineEntry& timeline_;
  RecentLaunches recent_;
  const Runtime* runtime_ = nullptr;
  Handle handle_ = nullptr;
  Handle device_ = nullptr;
  trace::Ref device_name_ = 0;
  std::deque<Pending> pending_;  // the launches after timeline_.progress
};

// For a thread that is inside a call which may wait for a queue.
class ScopedWatch {
 public:
  ScopedWatch();
  ScopedWatch(const ScopedWatch&) = delete;
  ScopedWatch& operator=(const ScopedWatch&) = delete;
  ~ScopedWatch();
};

void wait_for_device(const Runtime& runtime, Call& call);
void release_queue(const Runtime& runtime, Call& call);

}  // namespace whyhang::interpose::sycl
