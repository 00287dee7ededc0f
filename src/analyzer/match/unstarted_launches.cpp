// A marker shows that a stream has reached a call, not that NCCL's kernel has found room on the GPU. So calls that show
// as running on every rank, and do not end, may have a cause in the program.
#include <algorithm>
#include <map>
#include <span>

#include "analyzer/match/graph.h"
#include "analyzer/match/launch_order.h"
#include "analyzer/match/transfers.h"

namespace whyhang {
namespace {

using DeviceKey = std::pair<const Process*, GlobalRank>;

DeviceKey device_of(const Call& call) { return {call.member->process, call.member->rank}; }

// The calls that were launched together with this one.
std::span<const Call> launch_of(const Call& call) {
  const std::vector<Call>& calls = call.member->process->calls;
  auto first = calls.begin() + (&call - calls.data());
  auto end = first + 1;
  while (first != calls.begin() && first->follows_in_batch) --first;
  while (end != calls.end() && end->follows_in_batch) ++end;
  return {first, end};
}

// Who would wait for whom if each device ran only the earliest of the launches that its streams have reached.
class SerialDevices {
 public:
  explicit SerialDevices(const Job& job) {
    for (const Process& process : job.processes) {
      for (const Member& member : process.members) note_earliest(member.head);
    }
    graph_.resize(devices_.size());
    for (NodeId device = 0; device < devices_.size(); ++device) {
      const Call& earliest = *devices_[device].shown;
      for (const Call& call : devices_[device].launch) {
        if (call.stage == Stage::running && device_of(call) == device_of(earliest)) link(device, call);
      }
    }
  }

  Participants find_cycle() const {
    for (const std::vector<NodeId>& knot : find_sinks(graph_)) {
      Participants participants;
      for (const NodeId node : knot) {
        if (const Call* call = node < devices_.size() ? devices_[node].shown : nullptr)
          participants.push_back({call->member->process, call->member, call});
      }
      std::ranges::sort(participants, {}, &Participant::rank);
      if (participants.size() > 1) return participants;
    }
    return {};
  }

 private:
  struct Device {
    const Call* shown;  // one of the launch that waits for another device, if any does
    std::span<const Call> launch;
  };

  void note_earliest(const Head& head) {
    if (head.calls.empty() || head.calls.front()->stage != Stage::running) return;
    const Call& call = *head.calls.front();
    const auto [known, is_new] = nodes_.try_emplace(device_of(call), devices_.size());
    if (is_new) devices_.emplace_back();
    if (is_new || call.order < devices_[known->second].shown->order) devices_[known->second] = {&call, launch_of(call)};
  }

  // Adds the call's device if that has another launch to finish first.
  void add_if_held_up(const Call* call, std::vector<NodeId>& edges) const {
    const auto node =
        call == nullptr || call->progress != trace::Progress::unknown ? nodes_.end() : nodes_.find(device_of(*call));
    if (node != nodes_.end() && call->order > devices_[node->second].launch.back().order) edges.push_back(node->second);
  }

  NodeId meeting_of(const Call& call) {
    const auto [known, is_new] = meetings_.try_emplace({call.member->communicator, call.index()}, graph_.size());
    if (!is_new) return known->second;
    Node& meeting = graph_.emplace_back();
    for (const Member* member : call.member->communicator->members)
      add_if_held_up(member->collectives.at(call.index()), meeting.edges);
    return known->second;
  }

  void link(NodeId device, const Call& call) {
    const std::size_t before = graph_[device].edges.size();
    if (call.channel != nullptr) {
      add_if_held_up(counterpart_of(*call.member, *call.channel, call.index()), graph_[device].edges);
    } else if (const NodeId meeting = meeting_of(call); !graph_[meeting].edges.empty()) {
      graph_[device].edges.push_back(meeting);
    }
    if (before == 0 && !graph_[device].edges.empty()) devices_[device].shown = &call;
  }

  std::vector<Device> devices_;  // the first nodes
  std::map<DeviceKey, NodeId> nodes_;
  std::map<std::pair<const Communicator*, std::uint64_t>, NodeId> meetings_;
  std::vector<Node> graph_;
};

}  // namespace

// What began long after the calls got stuck is no cause of that.
std::optional<Root> find_unstarted_launches(const Job& job, const Participants& stuck) {
  if (stuck.empty()) return std::nullopt;
  const Seconds least = longest_wait(stuck) / 2;
  if (Participants cycle = SerialDevices(job).find_cycle(); !cycle.empty() && longest_wait(cycle) >= least)
    return Root{.kind = RootKind::cycle, .callers = std::move(cycle), .is_of_launch_order = true};

  Root root{.kind = RootKind::busy_device};
  std::ranges::copy_if(stuck, std::back_inserter(root.absent), [&](const Participant& participant) {
    const KernelLaunch* kernel = participant.process->oldest_unfinished_kernel.get();
    return kernel && kernel->is_clear_of_calls && std::min(kernel->unfinished_seconds, participant.waited()) >= least &&
           !participant.process->has_unrecorded_waits();
  });
  return root.absent.empty() ? std::nullopt : std::optional(std::move(root));
}

}  // namespace whyhang
