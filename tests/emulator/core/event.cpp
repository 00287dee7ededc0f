#include "core/event.h"

#include <utility>

namespace emulator {

void Event::record(Stream& stream) {
  auto time = timed_ ? std::make_shared<Clock::time_point>() : nullptr;
  Marker marker = stream.enqueue([time] {
    if (time) *time = Clock::now();
  });
  std::lock_guard lock(mutex_);
  latest_ = {std::move(marker), std::move(time)};
}

Event::Recording Event::latest() const {
  std::lock_guard lock(mutex_);
  return latest_;
}

}  // namespace emulator
