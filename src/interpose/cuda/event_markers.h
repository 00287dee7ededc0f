// Markers made of events. A query can block inside the driver, so they have a thread of their own, which shares no lock
// with the job or the heartbeat.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "interpose/cuda/driver.h"

namespace whyhang::interpose::cuda {

// One thread at a time puts markers in, and the polling thread takes them out. It is never freed.
class EventQueue {
 public:
  EventQueue(CUcontext context, std::uint32_t& word);

  bool is_full() const;
  CUresult push(CUstream stream, std::uint32_t value);

 private:
  friend void poll_queues();
  friend void await_events();
  bool is_empty() const;
  CUresult poll();

  struct Slot {
    CUevent event;
    unsigned long long context_id;  // a reset of the device destroys the event, and keeps the context's handle
    std::uint32_t value;
  };

  CUcontext context_;
  std::uint32_t& word_;
  EventQueue* next_ = nullptr;
  std::array<Slot, 1024> slots_{};
  std::uint32_t pushed_ = 0;
  std::uint32_t finished_ = 0;
};

// Returns what is wrong, or nothing.
std::string start_polling_events();
// Whether the driver keeps the polling thread waiting, so that streams may be further than their words say.
bool are_events_unanswered();
// Before markers are read for the last time: gives the polling thread a moment to catch up. Safe in a signal handler.
void await_events();

}  // namespace whyhang::interpose::cuda
