#include "interpose/cuda/lane.h"

#include <algorithm>
#include <array>

#include "interpose/core/fork_local.h"
#include "interpose/core/growing_map.h"
#include "interpose/core/recorder.h"
#include "interpose/core/wait_watch.h"
#include "interpose/cuda/dependencies.h"
#include "interpose/cuda/marker_method.h"

namespace whyhang::interpose::cuda {
namespace {

// Until then a destroyed communicator keeps its lanes, which tell how far it got.
constexpr std::size_t kLanesBeforeReuse = 512;

struct State {
  GrowingMap<Lane*, 4 * kMostLanes> by_key;
  std::array<Lane*, kMostLanes> lanes;
  std::uint32_t count;
  std::uint32_t next_to_reuse;
};
ForkLocal<State> state;

void publish_all(Refresh refresh) {
  if (refresh == Refresh::last) await_events();
  for (Lane* const& slot : Lane::all()) {
    if (Lane* lane = trace::load(slot)) lane->publish();
  }
}

bool markers_work() {
  return marker_method() == MarkerMethod::stream_writes || marker_method() == MarkerMethod::events;
}

void visit_waits(const WaitVisitor& visit) {
  for (Lane* const& slot : Lane::all()) {
    const Lane* lane = trace::load(slot);
    if (lane == nullptr) continue;
    const trace::LaneEntry& entry = lane->entry();
    if (entry.communicator != 0 && trace::load(entry.state) == trace::LaneState::following &&
        trace::load(entry.progress) % 2 != 0)
      visit(entry.communicator, trace::load(entry.changed_ns));
  }
}

}  // namespace

Lane::Lane(trace::Writer& writer, trace::Ref communicator, CUstream stream, CUcontext context, std::size_t index)
    : entry_(writer.add(trace::LaneEntry{.changed_ns = now_ns(),
                                         .stream = reinterpret_cast<std::uintptr_t>(stream),
                                         .communicator = communicator,
                                         .state = trace::LaneState::following})),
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

Lane* Lane::find(trace::Writer& writer, trace::Ref communicator, CUstream stream, CUcontext context) {
  if (marker_method() == MarkerMethod::off) return nullptr;
  const std::uint64_t key = trace::Hash().add(communicator).add(key_of_stream(stream, context)).value();
  Lane* known = state->by_key.get(key);
  return known != nullptr ? known : create(writer, key, communicator, stream, context);
}

Lane* Lane::create(trace::Writer& writer, std::uint64_t key, trace::Ref communicator, CUstream stream,
                   CUcontext context) {
  const CUresult error = is_default(stream) ? CUDA_SUCCESS : driver()->stream_context(stream, &context);
  if (error != CUDA_SUCCESS || context == nullptr) return nullptr;  // the call itself will fail
  const ScopedContext scope(context);
  choose_marker_method();
  if (!markers_work()) return nullptr;
  note_stream_in_use(stream);
  if (Lane* used = all().size() < kLanesBeforeReuse ? nullptr : take_over(communicator, stream, context)) {
    state->by_key.set(key, used);
    return used;
  }
  const std::uint32_t index = trace::fetch_add(state->count, 1);
  Lane* lane = index < kMostLanes ? new Lane(writer, communicator, stream, context, index) : nullptr;
  if (lane == nullptr) {
    turn_markers_off("the job holds more than " + std::to_string(kMostLanes) + " pairs of communicator and stream");
    return nullptr;
  }
  state->by_key.set(key, lane);
  trace::store(state->lanes[index], lane);
  set_refresher(publish_all);
  set_device_waits(visit_waits);
  return lane;
}

// The counter goes on from where it is, so that whatever still names an earlier value finds it passed.
Lane* Lane::take_over(trace::Ref communicator, CUstream stream, CUcontext context) {
  const std::span<Lane* const> lanes = communicator == 0 ? std::span<Lane* const>() : all();
  for (std::size_t tried = 0; tried < lanes.size(); ++tried) {
    Lane* lane = trace::load(lanes[trace::fetch_add(state->next_to_reuse, 1) % lanes.size()]);
    bool is_released = true;
    if (lane == nullptr || lane->context_ != context || !lane->has_passed(trace::load(lane->entry_.marked)) ||
        !trace::compare_exchange(lane->is_released_, is_released, false))
      continue;
    lane->stream_ = stream;
    lane->stream_key_ = key_of_stream(stream, context);
    lane->entry_.stream = reinterpret_cast<std::uintptr_t>(stream);
    trace::store(lane->owed_end, 0);
    trace::store(lane->word_, 2 * lane->launches);  // the last launch may have got no marker
    trace::store(lane->entry_.marked, 2 * lane->launches);
    trace::store(lane->entry_.state, trace::LaneState::following);
    lane->publish();
    trace::store(lane->entry_.communicator, communicator);
    return lane;
  }
  return nullptr;
}

void Lane::release() {
  state->by_key.erase(trace::Hash().add(entry_.communicator).add(stream_key_).value());
  trace::store(is_released_, true);
}

std::span<Lane* const> Lane::all() {
  return std::span(state->lanes).first(std::min<std::size_t>(trace::load(state->count), kMostLanes));
}

void Lane::mark(std::uint32_t value) {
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

bool Lane::is_capturing() const {
  const ScopedContext scope(context_);
  return capture_on(stream_).has_value();
}

void Lane::publish() {
  using enum trace::LaneState;
  trace::LaneState known = trace::load(entry_.state);
  if (known == frozen) return;
  const trace::LaneState now = markers_work() && !are_events_unanswered() ? following : lost;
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
void release_lanes(trace::Ref communicator) {
  await_events();
  for (Lane* const& slot : Lane::all()) {
    Lane* lane = trace::load(slot);
    if (lane != nullptr && trace::load(lane->entry().communicator) == communicator) lane->release();
  }
}

void freeze_lanes(trace::Ref communicator) {
  await_events();
  for (Lane* lane : Lane::all()) {
    if (lane == nullptr || lane->entry().communicator != communicator) continue;
    lane->publish();
    trace::LaneState following = trace::LaneState::following;
    trace::compare_exchange(lane->entry().state, following, trace::LaneState::frozen);
  }
}

}  // namespace whyhang::interpose::cuda
