#include "interpose/cuda/event_markers.h"

#include <unistd.h>

#include <stdexcept>

#include "interpose/core/fork_local.h"
#include "interpose/core/own_threads.h"
#include "interpose/core/recorder.h"
#include "interpose/cuda/marker_method.h"

namespace whyhang::interpose::cuda {
namespace {

constexpr unsigned kPollingPeriodUs = 20'000;

ForkLocal<EventQueue*> first_queue;

bool is_polling() {
  const trace::Writer* writer = recorder();
  return writer != nullptr && trace::load(writer->header().state) == trace::ProcessState::recording &&
         marker_method() != MarkerMethod::off;
}

}  // namespace

EventQueue::EventQueue(CUcontext context, std::uint32_t& word) : context_(context), word_(word) {
  while (!trace::compare_exchange(*first_queue, next_, this)) {
  }
}

bool EventQueue::is_full() const { return pushed_ - trace::load(finished_) == slots_.size(); }

CUresult EventQueue::push(CUstream stream, std::uint32_t value) {
  Slot& slot = slots_[pushed_ % slots_.size()];
  if (slot.event == nullptr) {
    const ScopedRelaxedCapture relaxed;
    if (const CUresult error = driver()->create_event(&slot.event, CU_EVENT_DISABLE_TIMING)) return error;
  }
  if (const CUresult error = driver()->record_event(slot.event, stream)) return error;
  slot.value = value;
  trace::store(pushed_, pushed_ + 1);
  return CUDA_SUCCESS;
}

CUresult EventQueue::poll() {
  if (finished_ == trace::load(pushed_)) return CUDA_SUCCESS;
  const ScopedContext context(context_);
  while (finished_ != trace::load(pushed_)) {
    const Slot& slot = slots_[finished_ % slots_.size()];
    const CUresult result = driver()->query_event(slot.event);
    if (result != CUDA_SUCCESS) return result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result;
    trace::store(word_, slot.value);
    trace::store(finished_, finished_ + 1);
  }
  return CUDA_SUCCESS;
}

void poll_queues() {
  const ScopedRelaxedCapture relaxed;
  for (; is_polling(); usleep(kPollingPeriodUs)) {
    for (EventQueue* queue = trace::load(*first_queue); queue != nullptr; queue = queue->next_) {
      const CUresult error = queue->poll();
      if (error == CUDA_ERROR_DEINITIALIZED) return;  // the process is exiting
      if (error != CUDA_SUCCESS) turn_markers_off("the query of an event failed with " + name_of(error));
    }
  }
}

std::string start_polling_events() {
  try {
    start_thread(
        "whyhang-events",
        [](void*) -> void* {
          poll_queues();
          return nullptr;
        },
        nullptr);
    return {};
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace whyhang::interpose::cuda
