#include "interpose/cuda/batch.h"

#include <algorithm>
#include <utility>

#include "interpose/cuda/dependencies.h"
#include "interpose/cuda/graphs.h"
#include "interpose/recorder/recorder.h"

namespace whyhang::interpose::cuda {
namespace {

// Never freed: a program may still call NCCL while its thread-local objects are being destroyed.
[[gnu::tls_model("initial-exec")]] constinit thread_local Batch* thread_batch = nullptr;

}  // namespace

Batch& Batch::of_this_thread() {
  if (thread_batch == nullptr) [[unlikely]]
    thread_batch = new Batch;
  return *thread_batch;
}

// On the thread that made the call, since only there is the marker sure to come before whatever the job enqueues next.
void Batch::finish_launching(const trace::CommunicatorEntry& communicator) {
  const trace::Writer* writer = recorder();
  if (thread_batch == nullptr || writer == nullptr || thread_batch->writer_ != writer) return;
  std::erase_if(thread_batch->launching_, [&](const Unmarked& unmarked) {
    if (unmarked.timeline->entry().communicator != writer->ref_of(&communicator)) return false;
    const bool is_owed = unmarked.end != 0 && unmarked.end == trace::load(unmarked.timeline->owed_end);
    if (is_owed && unmarked.end == 2 * unmarked.timeline->launches && !unmarked.timeline->is_capturing())
      unmarked.timeline->mark(unmarked.end);
    return true;
  });
}

// Returns the capture that takes the call, if one does.
[[gnu::noinline]] std::optional<Capture> Batch::join_timeline(const trace::CommunicatorEntry& communicator, int device,
                                                              CUstream stream, trace::Record& record) {
  CUcontext context = is_default(stream) ? primary_context(device) : nullptr;
  const ScopedContext scope(context);
  if (const auto capture = capture_on(stream)) return capture->graph != nullptr ? capture : std::nullopt;
  Timeline* timeline = Timeline::find(*writer_, writer_->ref_of(&communicator), stream, context);
  if (timeline == nullptr) return std::nullopt;
  if (std::ranges::find(timelines_, timeline) == timelines_.end()) timelines_.push_back(timeline);
  record.end = {timeline->ref(), 2 * (timeline->launches + 1)};
  record.behind = behind_timeline(*timeline);
  return std::nullopt;
}

void Batch::add(trace::Writer& writer, const DeviceCall& call, CUstream stream, const trace::Record* replays) {
  if (std::exchange(writer_, &writer) != &writer) launching_.clear();  // those were the parent process's
  const bool is_dropped = call.signature.count == 0 && !trace::is_point_to_point(call.signature.operation);
  trace::Record& record = record_;
  record.kind = is_dropped ? trace::RecordKind::empty_call : trace::RecordKind::call;
  record.flags = replays != nullptr ? trace::kReplayedRecord : call.is_grouped ? trace::kGroupedRecord : 0;
  record.signature = call.signature;
  record.function = replays != nullptr ? replays->function : 0;
  record.end = {};
  record.behind = {};
  record.batch = calls_.empty() ? 0 : calls_.front().recorded.sequence + 1;
  const auto capture =
      is_dropped || driver() == nullptr ? std::nullopt : join_timeline(*call.communicator, call.device, stream, record);
  if (capture) record.kind = trace::RecordKind::captured_call;

  calls_.emplace_back(writer, *call.communicator, record);
  // A copy, so that `call` can stay in registers.
  if (capture) add_to_graph(*capture, {call.communicator, record.signature, call.device, call.is_grouped}, record);
  if (calls_.size() > 1) return;
  first_call_.since_ns = record.time_ns;
  first_call_.index = record.position.calls();
  first_call_.subject = record.subject;
  first_call_.site = record.site;
  first_call_.kind = record.kind == trace::RecordKind::call ? trace::WaitKind::enqueue : trace::WaitKind::none;
}

void Batch::withdraw_last() {
  withdraw_call(*writer_, *calls_.back().communicator, calls_.back().recorded);
  calls_.pop_back();
}

void Batch::begin() {
  if (calls_.empty()) return;
  has_begun_ = true;
  if (first_call_.kind != trace::WaitKind::none) enqueueing_.emplace(calling_thread(*writer_), first_call_);
  if (!timelines_.empty()) mark_starts();
}

[[gnu::noinline]] void Batch::mark_starts() {
  for (Timeline* timeline : timelines_) {
    const std::uint32_t previous_end = 2 * timeline->launches++;
    if (timeline->entry().marked != previous_end) timeline->skip(previous_end);  // the job never polled for that launch
    timeline->mark(previous_end + 1);
  }
}

[[gnu::noinline]] void Batch::mark_ends(Outcome outcome) {
  for (Timeline* timeline : timelines_) {
    const std::uint32_t end = 2 * timeline->launches;
    std::erase_if(launching_, [&](const Unmarked& unmarked) { return unmarked.timeline == timeline; });
    if (outcome == Outcome::launching) {
      launching_.push_back({timeline, end});
      trace::store(timeline->owed_end, end);
    } else {
      timeline->mark(end);
    }
  }
  if (outcome == Outcome::launched || outcome == Outcome::launching) note_launch(timelines_);
}

void Batch::end(Outcome outcome) {
  if (has_begun_ && !timelines_.empty()) mark_ends(outcome);
  if (enqueueing_) enqueueing_->succeeded();
  enqueueing_.reset();
  while (outcome == Outcome::rejected && !calls_.empty()) withdraw_last();
  for (const Call& call : outcome == Outcome::failed ? std::span(calls_) : std::span<Call>()) {
    writer_->conclude(call.recorded.sequence, trace::Progress::failed);
  }
  calls_.clear();
  timelines_.clear();
  has_begun_ = false;
}

}  // namespace whyhang::interpose::cuda
