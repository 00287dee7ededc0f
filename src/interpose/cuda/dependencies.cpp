#include "interpose/cuda/dependencies.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>

#include "interpose/os/fixed_map.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/spin_lock.h"

namespace whyhang::interpose::cuda {
namespace {

struct Point {
  const Timeline* timeline;
  std::uint32_t value;

  bool is_pending() const { return timeline != nullptr && !timeline->has_passed(value); }
};

struct alignas(64) Clock {
  std::array<Point, std::tuple_size_v<trace::Dependencies>> points;

  bool is_empty() const { return std::ranges::none_of(points, &Point::is_pending); }
  void join(const Point& point) {
    if (!point.is_pending()) return;
    auto* place = std::ranges::find(points, point.timeline, &Point::timeline);
    if (place != points.end() && trace::is_at_least(place->value, point.value)) return;
    if (place == points.end()) place = std::ranges::find_if_not(points, &Point::is_pending);
    if (place != points.end()) *place = point;
  }
  trace::Dependencies dependencies() const {
    trace::Dependencies list{};
    std::ranges::transform(points, list.begin(), [](const Point& point) {
      return point.is_pending() ? trace::Marker{point.timeline->ref(), point.value} : trace::Marker{};
    });
    return list;
  }
};

// What does not fit is lost. That can cost a proof, and never makes one.
struct State {
  SpinLock lock;
  FixedMap<Clock, 8192> clocks;  // of streams and events
  bool is_runtime_seen;
  bool uses_legacy_stream;
  bool uses_blocking_stream;
  bool has_few_queues;
};
ForkLocal<State> state;

bool has_timelines() { return !Timeline::all().empty(); }

std::uint64_t key_in_current_context(CUstream stream) {
  return key_of_stream(stream, is_default(stream) ? current_context() : nullptr);
}

// For a call that has succeeded. The legacy stream cannot be captured, and a call on it that touches a capture fails.
bool was_captured(CUstream stream) { return stream != nullptr && stream != CU_STREAM_LEGACY && capture_on(stream); }

Clock clock_of(std::uint64_t key) {
  const std::lock_guard lock(state->lock);
  return state->clocks.get(key);
}

}  // namespace

// A group or a graph may put several communicators on one stream, and what follows it comes after them all.
void note_launch(std::span<Timeline* const> timelines) {
  for (const Timeline* timeline : timelines) {
    Clock clock{{Point{timeline, 2 * timeline->launches}}};
    for (const Timeline* other : timelines) {
      if (other != timeline && other->stream_key() == timeline->stream_key()) clock.join({other, 2 * other->launches});
    }
    const std::lock_guard lock(state->lock);
    state->clocks.set(timeline->stream_key(), clock);
  }
}

void note_runtime_call() {
  if (!is_runtime_seen()) trace::store(state->is_runtime_seen, true);
}

bool is_runtime_seen() { return trace::load(state->is_runtime_seen); }

void note_stream_in_use(CUstream stream) {
  constexpr long kDefaultQueues = 8;
  const char* queues = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  if (queues != nullptr && std::strtol(queues, nullptr, 10) < kDefaultQueues) trace::store(state->has_few_queues, true);
  unsigned flags = 0;
  if (stream == nullptr || stream == CU_STREAM_LEGACY) {
    trace::store(state->uses_legacy_stream, true);
  } else if (driver()->stream_flags(stream, &flags) != CUDA_SUCCESS || (flags & CU_STREAM_NON_BLOCKING) == 0) {
    trace::store(state->uses_blocking_stream, true);
  }
}

// No call shows that the legacy stream and the blocking ones wait for each other, or that streams share a queue.
bool is_complete(const trace::Dependencies& dependencies) {
  const bool has_implicit_order = trace::load(state->has_few_queues) ||
                                  (trace::load(state->uses_legacy_stream) && trace::load(state->uses_blocking_stream));
  return is_runtime_seen() && !has_implicit_order &&
         std::ranges::count(dependencies, trace::Ref{0}, &trace::Marker::timeline) != 0;
}

void expect_event_record(CUevent event) {
  note_runtime_call();
  if (has_timelines()) state->clocks.prefetch(key_of(event));
}

// Under capture, records and waits shape the graph and order nothing yet.
void note_event_record(CUevent event, CUstream stream) {
  if (!has_timelines()) return;
  const Clock clock = clock_of(key_in_current_context(stream));
  const bool orders_something = !clock.is_empty() && !was_captured(stream);
  const std::lock_guard lock(state->lock);
  if (orders_something) {
    state->clocks.set(key_of(event), clock);
  } else {
    state->clocks.erase(key_of(event));
  }
}

void note_stream_wait(CUstream stream, CUevent event) {
  const Clock awaited = has_timelines() ? clock_of(key_of(event)) : Clock{};
  if (awaited.is_empty() || was_captured(stream)) return;
  const std::uint64_t key = key_in_current_context(stream);
  const std::lock_guard lock(state->lock);
  Clock clock = state->clocks.get(key);
  for (const Point& point : awaited.points) clock.join(point);
  state->clocks.set(key, clock);
}

void forget_event(CUevent event) {
  if (!has_timelines()) return;
  const std::lock_guard lock(state->lock);
  state->clocks.erase(key_of(event));
}

// The next stream may get the same handle while this one's work is still pending.
void forget_stream(CUstream stream) {
  if (!has_timelines() || is_default(stream)) return;
  const std::uint64_t key = key_of_stream(stream, nullptr);
  for (Timeline* const& slot : Timeline::all()) {
    Timeline* timeline = trace::load(slot);
    if (timeline != nullptr && timeline->stream_key() == key) trace::store(timeline->owed_end, 0);
  }
  const std::lock_guard lock(state->lock);
  state->clocks.erase(key);
}

trace::Dependencies behind_timeline(const Timeline& timeline) { return clock_of(timeline.stream_key()).dependencies(); }

trace::Dependencies behind_stream(CUstream stream) {
  return has_timelines() ? clock_of(key_in_current_context(stream)).dependencies() : trace::Dependencies{};
}

trace::Dependencies behind_event(CUevent event) {
  return has_timelines() ? clock_of(key_of(event)).dependencies() : trace::Dependencies{};
}

trace::Dependencies behind_current_device() {
  Clock clock{};
  CUcontext context = has_timelines() ? current_context() : nullptr;
  for (const Timeline* timeline : Timeline::all()) {
    if (timeline != nullptr && timeline->context() == context && timeline->entry().communicator != 0)
      clock.join({timeline, trace::load(timeline->entry().marked)});
  }
  return clock.dependencies();
}

}  // namespace whyhang::interpose::cuda
