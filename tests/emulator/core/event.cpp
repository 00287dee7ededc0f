#include "core/event.h"

#include <utility>

namespace emulator {

cudaError_t Event::record(Stream& stream, bool external) {
  if (stream.options().device != device_) return cudaErrorInvalidResourceHandle;
  if (CapturePoint point = capture_point(stream); point.capture && !external) {
    if (point.capture->invalidated) return cudaErrorStreamCaptureInvalidated;
    replace({.captured = std::move(point)});
    return cudaSuccess;
  }
  return submit(stream, [this](Stream& target) {
    auto time = timed_ ? std::make_shared<Clock::time_point>() : nullptr;
    const auto note_time = [time] {
      if (time) *time = Clock::now();
    };
    Marker marker = target.enqueue(note_time, WorkKind::kEvent);
    replace({std::move(marker), std::move(time)});
  });
}

cudaError_t Event::hold_back(Stream& stream, bool external) const {
  if (!external) {
    const Recording recording = latest();
    if (recording.captured.capture) return depend_on(stream, recording.captured);
    if (const auto capture = capture_point(stream).capture) {
      return recording.marker.stream ? capture->fail(cudaErrorStreamCaptureIsolation) : cudaSuccess;
    }
  }
  return submit(stream, [this](Stream& target) { target.wait_for(latest().marker); });
}

Event::Recording Event::latest() const {
  std::lock_guard lock(mutex_);
  return latest_;
}

void Event::replace(Recording recording) {
  std::lock_guard lock(mutex_);
  latest_ = std::move(recording);
}

}  // namespace emulator
