#pragma once

#include <memory>
#include <mutex>

#include "core/stream.h"

namespace emulator {

// Names the marker of its latest recording. Recording again does not affect those who already wait.
class Event {
 public:
  struct Recording {
    Marker marker;
    std::shared_ptr<Clock::time_point> time;  // Null without timing. Valid once the marker is reached.
  };

  explicit Event(bool timed) : timed_(timed) {}

  void record(Stream& stream);
  Recording latest() const;

 private:
  const bool timed_;
  mutable std::mutex mutex_;
  Recording latest_;
};

}  // namespace emulator
