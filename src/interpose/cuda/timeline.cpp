#include "interpose/cuda/timeline.h"

#include <algorithm>
#include <array>

#include "interpose/cuda/dependencies.h"
#include "interpose/cuda/marker_method.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/growing_map.h"
#include "interpose/recorder/recorder.h"
#include "interpose/watchdog/wait_watch.h"

namespace whyhang::interpose::cuda {
namespace {

// Until then a destroyed communicator keeps its timelines, which tell how far it got.
constexpr std::size_t kTimelinesBeforeReuse = 512;

struct State {
  GrowingMap<Timeline*, 4 * kMaxTimelines> by_key;
  std::array<Timeline*, kMaxTimelines> timelines;
  std::uint32_t count;
  std::uint32_t next_to_reuse;
};
ForkLocal<State> state;

void publish_all(Refresh refresh) {
  if (refresh == Refresh::last) await_events();
  for (Timeline* const& slot : Timeline::all()) {
    if (Timeline* timeline = trace::load(slot)) timeline->publish();
  }
}

bool markers_work() {
  return marker_method() == MarkerMethod::stream_writes || marker_method() == MarkerMethod::events;
}

void visit_waits(const WaitVisitor& visit) {
  for (Timeline* const& slot : Timeline::all()) {
    const Timeline* timeline = trace::load(slot);
    if (timeline == nullptr) continue;
    const trace::TimelineEntry& entry = timeline->entry();
    if (entry.communicator != 0 && trace::load(entry.state) == trace::TimelineState::following &&
        trace::load(entry.progress) % 2 != 0)
      visit(entry.communicator, trace::load(entry.changed_ns));
  }
}

}  // namespace

Timeline::Timeline(trace::Writer& writer, trace::Ref communicator, CUstream stream, CUcontext context,
                   std::size_t index)
    : entry_(writer.add(trace::TimelineEntry{.changed_ns = now_ns(),
                                             .stream = reinterpret_cast<std::uintptr_t>(stream),
                                             .communicator = communicator,
                                             .state = trace::TimelineState::following})),
      ref_(writer.ref_of(&entry_)),
      stream_(stream),
      context_(context),
      stream_key_(key_of_stream(stream, context)),
      word_(marker_words()[index]) {
  const ScopedContext scope(context);
  if (marker_method() == MarkerMethod::events) {
    events_ = new EventQueue(context, word_);
  } else if (const CUresult error = find_device_address(index, address_)) {
    turn_markers_off("host memory cannot be mapped: " + name_of(error));
  }
}

Timeline* Timeline::find(trace::Writer& writer, trace::Ref communicator, CUstream stream, CUcontext context) {
  if (marker_method() == MarkerMethod::off) return nullptr;
  const std::uint64_t key = trace::Hash().add(communicator).add(key_of_stream(stream, context)).value();
  Timeline* known = state->by_key.get(key);
  return known != nullptr ? known : create(writer, key, communicator, stream, context);
}

Timeline* Timeline::create(trace::Writer& writer, std::uint64_t key, trace::Ref communicator, CUstream stream,
                           CUcontext context) {
  const CUresult error = is_default(stream) ? CUDA_SUCCESS : driver()->stream_context(stream, &context);
  if (error != CUDA_SUCCESS || context == nullptr) return nullptr;  // the call itself will fail
  const ScopedContext scope(context);
  choose_marker_method();
  if (!markers_work()) return nullptr;
  note_stream_in_use(stream);
  if (Timeline* used = all().size() < kTimelinesBeforeReuse ? nullptr : take_over(communicator, stream, context)) {
    state->by_key.set(key, used);
    return used;
  }
  const std::uint32_t index = trace::fetch_add(state->count, 1);
  Timeline* timeline = index < kMaxTimelines ? new Timeline(writer, communicator, stream, context, index) : nullptr;
  if (timeline == nullptr) {
    turn_markers_off("the job holds more than " + std::to_string(kMaxTimelines) + " pairs of communicator and stream");
    return nullptr;
  }
  state->by_key.set(key, timeline);
  trace::store(state->timelines[index], timeline);
  set_refresher(publish_all);
  set_device_waits(visit_waits);
  return timeline;
}

// The counter goes on from where it is, so that whatever still names an earlier value finds it passed.
Timeline* Timeline::take_over(trace::Ref communicator, CUstream stream, CUcontext context) {
  const std::span<Timeline* const> timelines = communicator == 0 ? std::span<Timeline* const>() : all();
  for (std::size_t tried = 0; tried < timelines.size(); ++tried) {
    Timeline* timeline = trace::load(timelines[trace::fetch_add(state->next_to_reuse, 1) % timelines.size()]);
    bool is_released = true;
    if (timeline == nullptr || timeline->context_ != context ||
        !timeline->has_passed(trace::load(timeline->entry_.marked)) ||
        !trace::compare_exchange(timeline->is_released_, is_released, false))
      continue;
    timeline->stream_ = stream;
    timeline->stream_key_ = key_of_stream(stream, context);
    timeline->entry_.stream = reinterpret_cast<std::uintptr_t>(stream);
    trace::store(timeline->owed_end, 0);
    trace::store(timeline->word_, 2 * timeline->launches);  // the last launch may have got no marker
    trace::store(timeline->entry_.marked, 2 * timeline->launches);
    trace::store(timeline->entry_.state, trace::TimelineState::following);
    timeline->publish();
    trace::store(timeline->entry_.communicator, communicator);
    return timeline;
  }
  return nullptr;
}

void Timeline::release() {
  state->by_key.erase(trace::Hash().add(entry_.communicator).add(stream_key_).value());
  trace::store(is_released_, true);
}

std::span<Timeline* const> Timeline::all() {
  return std::span(state->timelines).first(std::min<std::size_t>(trace::load(state->count), kMaxTimelines));
}

void Timeline::mark(std::uint32_t value) {
  if (!markers_work() || (events_ != nullptr && events_->is_full())) {
    skip(value);
    return;
  }
  const ScopedContext scope(context_);
  const CUresult error =
      events_ != nullptr ? events_->push(stream_, value) : driver()->write_value(stream_, address_, value, 0);
  if (error == CUDA_SUCCESS) {
    trace::store(entry_.marked, value);
  } else {
    turn_markers_off("a marker failed with " + name_of(error));
  }
}

bool Timeline::is_capturing() const {
  const ScopedContext scope(context_);
  return capture_on(stream_).has_value();
}

void Timeline::publish() {
  using enum trace::TimelineState;
  trace::TimelineState known = trace::load(entry_.state);
  if (known == frozen) return;
  const trace::TimelineState now = markers_work() && !are_events_unanswered() ? following : lost;
  if (now != known) trace::compare_exchange(entry_.state, known, now);
  const std::uint32_t progress = trace::load(word_);
  if (progress == trace::load(entry_.progress)) return;
  trace::store(entry_.changed_ns, now_ns());
  trace::store(entry_.progress, progress);
  std::uint32_t skipped = trace::load(entry_.skipped);
  if (trace::is_at_least(progress, skipped))
    trace::compare_exchange(entry_.skipped, skipped, progress);  // ahead of the wrap
}

// The job may go on to destroy the context, and the events with it.
void release_timelines(trace::Ref communicator) {
  await_events();
  for (Timeline* const& slot : Timeline::all()) {
    Timeline* timeline = trace::load(slot);
    if (timeline != nullptr && trace::load(timeline->entry().communicator) == communicator) timeline->release();
  }
}

void freeze_timelines(trace::Ref communicator) {
  await_events();
  for (Timeline* timeline : Timeline::all()) {
    if (timeline == nullptr || timeline->entry().communicator != communicator) continue;
    timeline->publish();
    trace::TimelineState following = trace::TimelineState::following;
    trace::compare_exchange(timeline->entry().state, following, trace::TimelineState::frozen);
  }
}

}  // namespace whyhang::interpose::cuda
