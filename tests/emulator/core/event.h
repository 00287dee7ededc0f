#pragma once

#include <memory>
#include <mutex>

#include "core/capture.h"
#include "core/stream.h"

namespace emulator {

// Names its latest recording. Recording again does not affect those who already wait.
class Event {
 public:
  struct Recording {
    Marker marker;
    std::shared_ptr<Clock::time_point> time;  // Null without timing. Valid once the marker is reached.
    CapturePoint captured;                    // Takes the marker's place in a capturing stream.
  };

  Event(int device, bool timed) : device_(device), timed_(timed) {}

  // With `external`, a capture gets a node that records or waits at each replay, in place of an edge.
  cudaError_t record(Stream& stream, bool external = false);
  cudaError_t hold_back(Stream& stream, bool external = false) const;
  Recording latest() const;

 private:
  void replace(Recording recording);

  const int device_;
  const bool timed_;
  mutable std::mutex mutex_;
  Recording latest_;
};

inline cudaEvent_t handle_of(Event& event) { return reinterpret_cast<cudaEvent_t>(&event); }
inline Event& event_of(cudaEvent_t handle) { return *reinterpret_cast<Event*>(handle); }

}  // namespace emulator
