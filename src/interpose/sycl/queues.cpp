#include "interpose/sycl/queues.h"

#include <unistd.h>

#include <span>
#include <stdexcept>

#include "interpose/calls/threads.h"
#include "interpose/os/fixed_map.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/own_threads.h"
#include "interpose/os/spin_lock.h"
#include "interpose/recorder/recorder.h"
#include "trace/entries.h"
#include "trace/settings.h"

namespace whyhang::interpose::sycl {
namespace {

constexpr std::uint32_t kLaunchesBetweenUpdates = 32;
constexpr unsigned kWatchingPeriodUs = 50'000;

struct QueueState {
  SpinLock lock;  // for opening
  FixedMap<Queue*, 1024> by_handle;
  std::array<Queue*, kMaxStreamsOfKernels> all;
  std::uint32_t count;
  std::uint32_t waiting_threads;
  bool is_followed;
};
ForkLocal<QueueState> queues;

std::span<Queue* const> all_queues() { return std::span(queues->all).first(trace::load(queues->count)); }

bool is_watched() { return trace::load(queues->waiting_threads) != 0; }

void* watch_queues(void* header) {
  while (trace::load(static_cast<trace::Header*>(header)->state) == trace::ProcessState::recording) {
    for (Queue* queue : all_queues()) queue->update_if_watched();
    usleep(kWatchingPeriodUs);
  }
  return nullptr;
}

void start_following(trace::Writer& writer) {
  std::string how = std::string(trace::kProgressSetting.variable) + "=off";
  try {
    if (trace::kProgressSetting.read() != "off") {
      start_thread("whyhang-sycl", watch_queues, &writer.header());
      queues->is_followed = true;
      how = "by SYCL's events";
    }
  } catch (const std::runtime_error& error) {
    how = error.what();
  }
  record_feature(trace::kStreamProgressFeature, queues->is_followed, how);
}

}  // namespace

Queue::Queue(trace::Writer& writer)
    : timeline_(writer.add(trace::TimelineEntry{.state = trace::TimelineState::following})) {
  recent_.open(writer, timeline_);
}

Queue* Queue::find(trace::Writer& writer, const Runtime& runtime, Handle handle) {
  const std::uint64_t key = key_of(handle);
  if (Queue* known = queues->by_handle.get(key); known != nullptr || handle == nullptr) return known;
  const std::lock_guard lock(queues->lock);
  if (Queue* raced = queues->by_handle.get(key)) return raced;
  if (queues->count == 0) start_following(writer);
  for (Queue*& queue : queues->all) {
    if (queue == nullptr) {
      queue = new Queue(writer);
      trace::fetch_add(queues->count, 1);
    }
    if (!queue->open(runtime, handle, writer)) continue;
    if (queues->by_handle.set(key, queue)) return queue;
    queue->close();
    break;
  }
  record_notice("the launches on some SYCL queues were not recorded: the job has too many");
  return nullptr;
}

bool Queue::open(const Runtime& runtime, Handle handle, trace::Writer& writer) {
  if (trace::load(handle_) != nullptr) return false;
  const std::lock_guard lock(mutex_);
  runtime_ = &runtime;
  device_ = runtime.device_of(handle);
  device_name_ = device_ == nullptr ? 0 : intern(writer, runtime.name_of_device(device_));
  trace::store(handle_, handle);
  trace::store(timeline_.device, device_name_);
  trace::store(timeline_.stream, reinterpret_cast<Word>(handle));
  trace::store(timeline_.changed_ns, now_ns());
  return true;
}

void Queue::close() {
  const std::lock_guard lock(mutex_);
  drop_finished(true);
  queues->by_handle.erase(key_of(handle_));
  trace::store(handle_, nullptr);
}

void Queue::follow(const Launch& launch, trace::Ref alike, Call& call, std::size_t event_parameter) {
  if (!queues->is_followed || runtime_->is_capturing(handle_)) return;
  std::unique_lock lock(mutex_);
  pending_.emplace_back();
  const auto number = static_cast<std::uint32_t>(timeline_.progress + pending_.size());
  recent_.keep(launch, number, timeline_.progress, alike);
  lock.unlock();

  Handle event = nullptr;
  const Handle* jobs_event = call.get<Handle*>(event_parameter);
  if (jobs_event == nullptr) call.words[event_parameter] = reinterpret_cast<Word>(&event);
  if (call.forward() != kSuccess) {
    event = nullptr;
  } else if (jobs_event != nullptr && *jobs_event != nullptr && runtime_->retain_event(*jobs_event) == kSuccess) {
    event = *jobs_event;
  }

  lock.lock();
  const std::uint32_t place = number - timeline_.progress - 1;
  if (place < pending_.size()) pending_[place] = {event, true};
  if (number % kLaunchesBetweenUpdates == 0) drop_finished();
}

void Queue::drop_finished(bool all) {
  std::uint32_t progress = timeline_.progress;
  for (; !pending_.empty(); pending_.pop_front(), ++progress) {
    const auto [event, is_submitted] = pending_.front();
    if (!all && (!is_submitted || (event != nullptr && !runtime_->has_finished(event)))) break;
    if (event != nullptr) runtime_->release_event(event);
  }
  if (progress != timeline_.progress) trace::store(timeline_.changed_ns, now_ns());
  trace::store(timeline_.progress, progress);
  trace::store(timeline_.skipped, progress);
}

// The query may block for as long as the wait does, and then nothing is claimed.
void Queue::update_if_watched() {
  if (!is_watched()) return;
  const std::lock_guard lock(mutex_);
  if (!is_watched()) return;
  drop_finished();
  trace::store(timeline_.marked, static_cast<std::uint32_t>(timeline_.progress + pending_.size()));
}

void Queue::stop_watching() {
  const std::lock_guard lock(mutex_);
  drop_finished();
  trace::store(timeline_.marked, timeline_.progress);
}

ScopedWatch::ScopedWatch() { trace::fetch_add(queues->waiting_threads, 1); }

ScopedWatch::~ScopedWatch() {
  if (trace::fetch_add(queues->waiting_threads, -1) != 1) return;
  for (Queue* queue : all_queues()) queue->stop_watching();
}

void wait_for_device(const Runtime&, Call& call) {
  trace::Writer* writer = recorder();
  if (writer == nullptr) return;
  ScopedWait wait(*writer, {.kind = trace::WaitKind::device});
  wait.succeeded();  // an error from here is the device's, not a peer's
  const ScopedWatch watching;
  call.forward();
}

// The events would keep the queue alive. Some devices finish its work here.
void release_queue(const Runtime& runtime, Call& call) {
  if (Queue* queue = queues->by_handle.get(key_of(call.get<Handle>(0)))) queue->close();
  wait_for_device(runtime, call);
}

}  // namespace whyhang::interpose::sycl
