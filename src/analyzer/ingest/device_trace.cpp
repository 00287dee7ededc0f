#include "analyzer/ingest/device_trace.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <memory>

#include "analyzer/model/recovery.h"

namespace whyhang {
namespace {

std::string demangle(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return symbol;  // a C name such as `f` would read as a type
  const std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr),
                                                    std::free);
  return name ? name.get() : symbol;
}

}  // namespace

std::map<std::string_view, trace::FeatureEntry> latest_features(const trace::Trace& trace) {
  std::map<std::string_view, trace::FeatureEntry> features;
  for (const auto& [ref, feature] : trace.all<trace::FeatureEntry>()) features[trace.text(feature.name)] = feature;
  return features;
}

DeviceReader::DeviceReader(TraceRefs& refs, Process& process, std::function<Member*(trace::Ref)> member_at)
    : refs_(refs), process_(process), member_at_(std::move(member_at)), idle_for_(std::numeric_limits<Seconds>::max()) {
  const auto features = latest_features(refs.trace());
  process.device_is_followed =
      value_at(features, trace::kStreamProgressFeature).works != 0 && process.life != Life::unrecorded;
  process.kernels_are_followed = value_at(features, trace::kKernelsFeature).works != 0;
  for (const auto& [ref, lane] : refs.trace().all<trace::LaneEntry>()) {
    lanes_[ref] = lane;
    idle_for_ = std::min(idle_for_, age_of(refs.trace().header(), lane.changed_ns));
  }
  find_oldest_unfinished_kernel();
}

// It cannot be waiting for one that was launched after it.
void DeviceReader::find_oldest_unfinished_kernel() {
  const trace::Trace& trace = refs_.trace();
  std::optional<std::pair<trace::LaunchEntry, std::uint64_t>> oldest;
  for (const auto& [ref, lane] : lanes_) {
    const auto launches = trace.array<trace::LaunchEntry>(lane.launches);
    if (launches.empty() || !lane.is_short_of_next()) continue;
    const trace::LaunchEntry& launch = launches[(lane.progress + 1) % launches.size()];
    if (launch.number != lane.progress + 1) return;  // it was not kept, and may be the oldest
    if (!oldest || launch.time_ns < oldest->first.time_ns) oldest = {launch, lane.stream};
  }
  if (!oldest) return;
  const auto& [launch, stream] = *oldest;
  const trace::KernelEntry kernel = trace.get<trace::KernelEntry>(launch.kernel).value_or(trace::KernelEntry{});
  KernelLaunch found{demangle(std::string(trace.text(kernel.name))),
                     std::string(trace.text(kernel.code)),
                     launch.grid,
                     launch.block,
                     launch.shared_bytes,
                     stream,
                     {},
                     refs_.site(launch.site)};
  for (std::size_t index = 0; index < std::min<std::size_t>(launch.argument_count, launch.arguments.size()); ++index) {
    found.arguments.push_back({launch.argument_bytes[index], launch.arguments[index]});
  }
  process_.oldest_unfinished_kernel = std::move(found);
}

void DeviceReader::place(Call& call, Member& member, const trace::Record& record) {
  const auto found = lanes_.find(record.end.lane);
  if (found == lanes_.end() || call.progress == trace::Progress::failed) return;
  const trace::LaneEntry& lane = found->second;
  if (trace::is_at_least(lane.progress, record.end.value)) {
    call.progress = trace::Progress::finished;
    return;
  }
  const std::uint64_t batch = record.batch != 0 ? record.batch : call.order;
  const auto [head_batch, is_first] = head_batches_.try_emplace(&member, batch);
  if (head_batch->second != batch) return;

  // Any other distance means that an earlier launch on this lane has scrolled away.
  const std::uint32_t distance = record.end.value - lane.progress;
  if (distance > 2 || !lane.is_short_of_next()) in_doubt_.insert(&member);
  // The communicator's state does not say so if it was closed before, and is open again if NCCL refused the abort.
  if (lane.state == trace::LaneState::frozen)
    (member.state == trace::CommunicatorState::open ? in_doubt_ : aborted_).insert(&member);
  call.stage = distance == 1 ? Stage::running : Stage::queued;
  Head& head = member.head;
  const Seconds still_for = call.stage == Stage::running ? age_of(refs_.trace().header(), lane.changed_ns) : idle_for_;
  head.duration = std::min({is_first ? call.age : head.duration, call.age, still_for});
  head.calls.push_back(&call);
  for (const Member* predecessor : call.stage == Stage::queued ? predecessors(record.behind) : Predecessors{}) {
    if (predecessor != &member && std::ranges::count(head.behind, predecessor) == 0) head.behind.push_back(predecessor);
  }
}

// After an abort that the job has survived, or at a good end, nothing is stuck any more.
void DeviceReader::finish_heads() {
  for (Member& member : process_.members) {
    if (member.head.calls.empty()) continue;
    const bool is_aborted = member.state == trace::CommunicatorState::aborted || aborted_.contains(&member);
    const bool is_over = process_.ended_well() || (is_aborted && (!process_.has_ended() || was_replaced(member)));
    if (process_.device_is_followed && !is_over && !in_doubt_.contains(&member)) continue;
    for (const Call* call : member.head.calls) process_.calls[call - process_.calls.data()].stage = Stage::unknown;
    member.head = {};
  }
}

Predecessors DeviceReader::predecessors(const trace::Dependencies& dependencies) const {
  Predecessors members;
  for (const trace::Marker& marker : dependencies) {
    const auto lane = lanes_.find(marker.lane);
    if (lane == lanes_.end() || trace::is_at_least(lane->second.progress, marker.value)) continue;
    if (const Member* member = member_at_(lane->second.communicator)) members.push_back(member);
  }
  return members;
}

}  // namespace whyhang
