#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/match/wait_graph.h"
#include "analyzer/views/overview.h"

namespace whyhang {
namespace {

// In a larger job, peers would make a group of each rank.
constexpr std::size_t kMaxProcessesWithPeers = 16;

using RankInProcess = std::pair<GlobalRank, const Process*>;

RankInProcess place_of(const Participant& participant) { return {participant.rank(), participant.process}; }

// The CPU runs ahead of the device, so the call at which the device stands says more than the CPU's wait.
std::map<RankInProcess, Participant> find_main_waits(const Job& job, const WaitGraph& graph) {
  const auto weight = [](const Participant& participant) {
    if (participant.is_on_device()) return participant.call->stage == Stage::running ? 4 : 3;
    return participant.wait != nullptr ? 2 : participant.member != nullptr ? 1 : 0;
  };
  std::map<RankInProcess, Participant> waits;
  for (const Process& process : job.processes) {
    waits[{process.rank, &process}] = {&process};
    for (const Member& member : process.members) waits[{member.rank, &process}] = {&process};
  }
  for (NodeId node = 0; node < graph.nodes().size(); ++node) {
    const auto& [kind, participant] = graph.meaning(node);
    if (kind != WaitGraph::Kind::waiter) continue;
    Participant& known = waits[place_of(participant)];
    if (weight(participant) > weight(known)) known = participant;
  }
  return waits;
}

bool is_in_a_call(const Participant& participant) {
  return participant.wait != nullptr || participant.member != nullptr;
}

std::string state_of(const Participant& participant, const Stack* stack) {
  const Process& process = *participant.process;
  switch (process.life) {
    case Life::no_news: return "no news";
    case Life::stopped: return "stopped";
    case Life::exited: return process.ended_well() ? "exited" : fmt::format("exited with {}", process.exit_status);
    case Life::dead:
      if (process.termination.sent_by_parent == trace::kSentByWhyhang) return "ended by whyhang";
      return process.termination.sent_by_parent != 0 ? "ended by launcher" : "killed or crashed";
    case Life::unrecorded: return "not recorded";
    case Life::silent: return "left no evidence";
    case Life::reported: return is_in_a_call(participant) ? "waiting" : "in no call";
    case Life::running: break;
  }
  if (participant.is_on_device())
    return participant.call->stage == Stage::running ? "GPU waiting" : "queued on the GPU";
  if (participant.wait != nullptr) return "waiting";
  if (is_in_a_call(participant)) return "call pending";
  return stack != nullptr ? describe_activity(*stack) : "running";
}

RankGroup describe_rank(const Participant& participant, bool names_peers) {
  const Process& process = *participant.process;
  const auto name = [&](const Participant& caller) {
    return caller.is_in_a_transfer() && !names_peers ? std::string(name_of(caller.call->signature.operation))
                                                     : name_call(caller);
  };
  const Stack* stack = is_in_a_call(participant) ? nullptr : stack_of(participant);
  RankGroup group{.state = state_of(participant, stack)};
  if (!process.replicas.empty() && process.replicas.front().steps > 0) group.step = process.replicas.front().round.step;
  if (!group.step && process.training.source != trace::StepSource::none) group.step = process.training.step;
  const Site* site = nullptr;
  if (is_in_a_call(participant)) {
    group.call = name(participant);
    group.waited = participant.waited();
    if (participant.member != nullptr) group.communicator = participant.member->communicator->name;
    site = participant.site();
  } else if (stack != nullptr) {
    site = stack->site;
  } else if (!process.calls.empty() && !process.ended_well()) {
    const Call& last = process.calls.back();
    group.call = "after " + name({&process, last.member, &last});
    site = last.site;
  }
  for (; site != nullptr; site = site->caller)
    group.frames.insert(group.frames.begin(), {std::string(site->file), std::string(site->function), site->line});
  return group;
}

void link_groups(const WaitGraph& graph, const std::map<RankInProcess, std::size_t>& index_of,
                 std::vector<RankGroup>& groups) {
  std::set<std::pair<std::size_t, NodeId>> seen;  // a meeting may have thousands of waiters, and of absent ranks
  for (NodeId node = 0; node < graph.nodes().size(); ++node) {
    if (graph.meaning(node).kind != WaitGraph::Kind::waiter) continue;
    const std::size_t waiter = index_of.at(place_of(graph.meaning(node).participant));
    for (const NodeId meeting : graph.nodes()[node].edges) {
      if (graph.meaning(meeting).kind != WaitGraph::Kind::meeting || !seen.emplace(waiter, meeting).second) continue;
      for (const NodeId absent : graph.nodes()[meeting].edges) {
        const auto& [kind, participant] = graph.meaning(absent);
        const std::size_t awaited = index_of.at(place_of(participant));
        if (awaited == waiter && kind != WaitGraph::Kind::issuer) continue;  // it may be the waiter's own device
        groups[waiter].awaited.insert(participant.rank());
        groups[waiter].waits_for.insert(awaited);
      }
    }
  }
}

// After a mismatch nobody is absent, yet the ranks that made the right call wait for those that did not.
void link_to_culprits(const Finding& root, std::vector<RankGroup>& groups) {
  for (RankGroup& group : groups) {
    if (group.is_culprit || !group.waits_for.empty() || !root.waiting_ranks.contains(*group.ranks.begin())) continue;
    group.awaited = root.culprit_ranks;
    for (std::size_t index = 0; index < groups.size() && groups[index].is_culprit; ++index)
      group.waits_for.insert(index);
  }
}

}  // namespace

std::vector<RankGroup> group_ranks(const Job& job, const Finding* root) {
  const WaitGraph graph(job);
  const std::map<RankInProcess, Participant> waits = find_main_waits(job, graph);
  std::vector<RankGroup> groups;
  std::map<RankInProcess, std::size_t> index_of;
  for (const bool takes_culprits : {true, false}) {
    std::map<std::tuple<std::optional<std::uint32_t>, std::string, std::string, std::vector<UserFrame>>, std::size_t>
        alike;
    for (const auto& [place, participant] : waits) {
      if ((root != nullptr && root->culprit_ranks.contains(place.first)) != takes_culprits) continue;
      const RankGroup own = describe_rank(participant, job.processes.size() <= kMaxProcessesWithPeers);
      const auto [known, is_new] = alike.try_emplace({own.step, own.state, own.call, own.frames}, groups.size());
      RankGroup& group = is_new ? groups.emplace_back(own) : groups[known->second];
      group.ranks.insert(place.first);
      group.is_culprit = takes_culprits;
      group.waited = std::max(group.waited, own.waited);
      if (group.communicator != own.communicator) group.communicator.clear();
      index_of[place] = known->second;
    }
  }
  link_groups(graph, index_of, groups);
  if (root != nullptr) link_to_culprits(*root, groups);
  return groups;
}

}  // namespace whyhang
