#include "interpose/cuda/event_markers.h"

#include <ctime>
#include <stdexcept>

#include "interpose/cuda/marker_method.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/latch.h"
#include "interpose/os/own_threads.h"
#include "interpose/os/unnoticed.h"
#include "interpose/recorder/recorder.h"
#include "trace/device_entries.h"

namespace whyhang::interpose::cuda {
namespace {

constexpr std::uint64_t kPollingPeriodNs = 20'000'000;
constexpr std::uint64_t kLongestWaitForAPollNs = 50'000'000;
constexpr std::uint64_t kLongestRoundNs = 500'000'000;
// A fast job would fill a queue with finished events within one period.
constexpr std::uint32_t kMarkersBetweenPolls = 128;

struct Polling {
  EventQueue* first_queue;
  Latch is_due;
  std::uint32_t rounds_begun;
  std::uint32_t rounds_ended;
  std::uint64_t round_began_ns;  // zero between rounds
  bool has_ended;
};
ForkLocal<Polling> polling;

// Zero where the driver is older than CUDA 12, or the context is gone.
unsigned long long id_of(CUcontext context) {
  unsigned long long id = 0;
  return driver()->context_id(context, &id) == CUDA_SUCCESS ? id : 0;
}

void sleep_until_due() {
  polling->is_due.wait_for(kPollingPeriodNs);
  polling->is_due.close();
}

}  // namespace

EventQueue::EventQueue(CUcontext context, std::uint32_t& word) : context_(context), word_(word) {
  while (!trace::compare_exchange(polling->first_queue, next_, this)) {
  }
}

bool EventQueue::is_empty() const { return trace::load(pushed_) == trace::load(finished_); }
bool EventQueue::is_full() const { return pushed_ - trace::load(finished_) == slots_.size(); }

CUresult EventQueue::push(CUstream stream, std::uint32_t value) {
  Slot& slot = slots_[pushed_ % slots_.size()];
  if (const auto id = id_of(context_); slot.event == nullptr || slot.context_id != id) {
    const ScopedRelaxedCapture relaxed;
    if (const CUresult error = driver()->create_event(&slot.event, CU_EVENT_DISABLE_TIMING)) return error;
    slot.context_id = id;
  }
  if (const CUresult error = driver()->record_event(slot.event, stream)) return error;
  slot.value = value;
  trace::store(pushed_, pushed_ + 1);
  if (pushed_ % kMarkersBetweenPolls == 0) polling->is_due.open();
  return CUDA_SUCCESS;
}

// A stream passes its events in order. So the newest is asked first, and if it is not ready the rest are bisected.
CUresult EventQueue::poll() {
  if (is_empty()) return CUDA_SUCCESS;
  const ScopedContext context(context_);
  std::uint32_t passed = 0;
  for (std::uint32_t most = trace::load(pushed_) - finished_, asked = most; passed < most;
       asked = most - ((most - passed) / 2)) {
    const Slot& slot = slots_[(finished_ + asked - 1) % slots_.size()];
    const CUresult result = slot.context_id == id_of(context_) ? driver()->query_event(slot.event) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) return result;
    if (result == CUDA_SUCCESS) {
      passed = asked;
      trace::store(word_, slot.value);
    } else {
      most = asked - 1;
    }
  }
  trace::store(finished_, finished_ + passed);
  return CUDA_SUCCESS;
}

// An exit can be taken back, when a destructor hangs in NCCL after it.
void poll_queues() {
  const ScopedRelaxedCapture relaxed;
  for (; marker_method() != MarkerMethod::off; sleep_until_due()) {
    const trace::Writer* writer = recorder();
    if (writer == nullptr) return;
    if (trace::load(writer->header().state) != trace::ProcessState::recording) continue;
    const std::uint32_t round = trace::fetch_add(polling->rounds_begun, 1) + 1;
    trace::store(polling->round_began_ns, now_ns());
    for (EventQueue* queue = trace::load(polling->first_queue); queue != nullptr; queue = queue->next_) {
      const CUresult error = queue->poll();
      if (error == CUDA_ERROR_DEINITIALIZED) return;  // the process is exiting
      if (error != CUDA_SUCCESS) turn_markers_off("the query of an event failed with " + name_of(error));
    }
    trace::store(polling->round_began_ns, 0);
    trace::store(polling->rounds_ended, round);
  }
}

std::string start_polling_events() {
  try {
    start_thread(
        "whyhang-events",
        [](void*) -> void* {
          poll_queues();
          trace::store(polling->has_ended, true);
          return nullptr;
        },
        nullptr);
    return {};
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

bool are_events_unanswered() {
  const std::uint64_t began = trace::load(polling->round_began_ns);
  return began != 0 && now_ns() > began + kLongestRoundNs;
}

void await_events() {
  const EventQueue* queue = trace::load(polling->first_queue);
  while (queue != nullptr && queue->is_empty()) queue = queue->next_;
  if (queue == nullptr) return;
  const Unnoticed unnoticed;
  const std::uint32_t next_round = trace::load(polling->rounds_begun) + 1;
  const std::uint64_t deadline = now_ns() + kLongestWaitForAPollNs;
  polling->is_due.open();
  while (!trace::is_at_least(trace::load(polling->rounds_ended), next_round) && !trace::load(polling->has_ended) &&
         now_ns() < deadline) {
    constexpr timespec kPause{0, 100'000};
    nanosleep(&kPause, nullptr);
  }
}

}  // namespace whyhang::interpose::cuda
