// Reads from a trace's timelines where its device stands.

#include <algorithm>
#include <limits>

#include "analyzer/ingest/trace/process_trace.h"
#include "analyzer/model/recovery.h"

namespace whyhang {
namespace {

// A non-blocking communicator repeats at each poll why it refused a call. From a transport, the same error is about a
// call that is under way.
bool is_echo_of_a_refusal(const Member& member) {
  return member.error == kInvalidUsage && std::ranges::none_of(member.process->calls, [&](const Call& call) {
           return call.member == &member && call.progress == trace::Progress::unknown;
         });
}

}  // namespace

FlatMap<std::string_view, trace::FeatureEntry> latest_features(const trace::Trace& trace) {
  FlatMap<std::string_view, trace::FeatureEntry> features;
  for (const auto& [ref, feature] : trace.all<trace::FeatureEntry>()) features[trace.text(feature.name)] = feature;
  return features;
}

DeviceReader::DeviceReader(TraceRefs& refs, Process& process, std::function<Member*(trace::Ref)> member_at)
    : refs_(refs), process_(process), member_at_(std::move(member_at)), idle_for_(std::numeric_limits<Seconds>::max()) {
  const auto features = latest_features(refs.trace());
  process.device_is_followed =
      value_at(features, trace::kStreamProgressFeature).works != 0 && process.life != Life::unrecorded;
  process.kernels_are_followed = value_at(features, trace::kKernelsFeature).works != 0;
  process.wants_barriers_checked = features.contains(trace::kBarriersFeature);
  for (const auto& [ref, timeline] : refs.trace().all<trace::TimelineEntry>()) {
    timelines_[ref] = timeline;
    idle_for_ = std::min(idle_for_, age_of(refs.trace().header(), timeline.changed_ns));
  }
  for (const auto& [ref, connection] : refs.trace().all<trace::ConnectionEntry>())
    process.connections.push_back({connection, age_of(refs.trace().header(), connection.changed_ns)});
  if (auto launch = process.outdated_for ? std::nullopt : read_oldest_unfinished_launch(refs))
    process.oldest_unfinished_kernel = std::make_unique<KernelLaunch>(std::move(*launch));
  process.distinct_launches = read_distinct_launches(refs);
}

void DeviceReader::place(Call& call, Member& member, const trace::Record& record) {
  const auto found = timelines_.find(record.end.timeline);
  if (found == timelines_.end() || call.progress == trace::Progress::failed) return;
  const trace::TimelineEntry& timeline = found->second;
  if (trace::is_at_least(timeline.progress, record.end.value)) {
    call.progress = trace::Progress::finished;
    return;
  }
  const std::uint64_t batch = record.batch != 0 ? record.batch : call.order;
  const auto [head_batch, is_first] = head_batches_.try_emplace(&member, batch);
  if (head_batch->second != batch) return;

  // Any other distance means that an earlier launch on this timeline has scrolled away.
  const std::uint32_t distance = record.end.value - timeline.progress;
  if (distance > 2 || !timeline.is_short_of_next()) in_doubt_.insert(&member);
  // The communicator's state does not say so if it was closed before, and is open again if NCCL refused the abort.
  if (timeline.state == trace::TimelineState::frozen)
    (member.state == trace::CommunicatorState::open ? in_doubt_ : aborted_).insert(&member);
  call.stage = distance == 1 ? Stage::running : Stage::queued;
  Head& head = member.head;
  const Seconds still_for =
      call.stage == Stage::running ? age_of(refs_.trace().header(), timeline.changed_ns) : idle_for_;
  head.duration = std::min({is_first ? call.age : head.duration, call.age, still_for});
  head.calls.push_back(&call);
  for (const Member* predecessor : call.stage == Stage::queued ? predecessors(record.behind) : Predecessors{}) {
    if (predecessor != &member && std::ranges::count(head.behind, predecessor) == 0) head.behind.push_back(predecessor);
  }
}

// After an abort that the job has survived, or at a good end, nothing is stuck any more.
void DeviceReader::finish_heads() {
  for (Member& member : process_.members) {
    // A process that has made further calls may have recovered since.
    if (is_echo_of_a_refusal(member) || process_.outdated_for) member.error = 0;
    if (member.head.calls.empty()) continue;
    const bool is_aborted = member.state == trace::CommunicatorState::aborted || aborted_.contains(&member);
    const bool has_survived = !process_.has_ended() && !member.live_graph;  // a graph keeps an abort from returning
    const bool is_over = process_.ended_well() || (is_aborted && (has_survived || was_replaced(member)));
    if (process_.device_is_followed && !is_over && !process_.outdated_for && !in_doubt_.contains(&member)) continue;
    for (const Call* call : member.head.calls) process_.calls[call - process_.calls.data()].stage = Stage::unknown;
    member.head = {};
  }
}

Predecessors DeviceReader::predecessors(const trace::Dependencies& dependencies) const {
  Predecessors members;
  for (const trace::Marker& marker : dependencies) {
    const auto timeline = timelines_.find(marker.timeline);
    if (timeline == timelines_.end() || trace::is_at_least(timeline->second.progress, marker.value)) continue;
    if (const Member* member = member_at_(timeline->second.communicator)) members.push_back(member);
  }
  return members;
}

}  // namespace whyhang
