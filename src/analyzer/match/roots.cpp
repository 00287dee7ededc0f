#include "analyzer/match/roots.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <unordered_set>
#include <utility>

#include "analyzer/match/deaths.h"
#include "analyzer/match/group_conflicts.h"
#include "analyzer/match/launch_order.h"
#include "analyzer/match/wait_graph.h"
#include "analyzer/model/parallel.h"
#include "analyzer/model/recovery.h"

namespace whyhang {
namespace {

using Kind = WaitGraph::Kind;
using Processes = PointerMap<Process, bool>;

Processes processes_of(const Root& root) {
  Processes processes;
  for (const Participants* participants : {&root.callers, &root.absent}) {
    for (const Participant& participant : *participants) processes[participant.process] = true;
  }
  return processes;
}

// Whether the others were waiting long before the root's own waits began, or long after its ranks had stopped.
bool is_younger_than_its_effects(const Root& root) {
  constexpr Seconds kSlack = 1;
  constexpr Seconds kLongestPassingWait = 10;  // a longer one may be the cause, however late it began
  const Seconds own = std::max(longest_wait(root.callers), longest_wait(root.absent));
  return own < kLongestPassingWait && longest_wait(root.bystanders) > (2 * own) + kSlack;
}

const Call* first_call_not_passed(const Member& member) {
  const Call* last = nullptr;
  for (const Call& call : member.process->calls) {
    if (call.member != &member) continue;
    if (member.process->device_is_followed && call.progress != trace::Progress::finished) return &call;
    last = &call;
  }
  return last;
}

// Once a rank has gone, every later call fails too. A peer that catches the failures is still on one side with those
// that wait in the first such call.
void return_to_first_unmet_calls(Root& absence) {
  std::map<const Communicator*, std::uint64_t> first_unmet;
  for (const Participant& absent : absence.absent) {
    std::uint64_t& index = first_unmet.try_emplace(absent.member->communicator, absent.member->issued()).first->second;
    index = std::min(index, absent.member->issued());
  }
  for (Participant& caller : absence.callers) {
    if (caller.call == nullptr || caller.is_in_a_transfer()) continue;
    const auto index = first_unmet.find(caller.member->communicator);
    const Call* first = index != first_unmet.end() ? caller.member->collectives.at(index->second) : nullptr;
    if (first != nullptr && first->progress == trace::Progress::failed && first->order < caller.call->order)
      caller.call = first;
  }
}

class RootFinder {
 public:
  explicit RootFinder(const Job& job)
      : graph_(job),
        sources_(graph_.nodes()),
        open_(graph_.nodes().size(), true),
        stuck_(find_stuck(graph_.nodes(), sources_)) {}

  void add_mismatch(Root root) {
    std::vector<NodeId> own;
    for (const Participants* participants : {&root.callers, &root.absent}) {
      for (const Participant& one : *participants) append_nodes_of(one.process, own);
    }
    // Where a caller waits in the very call, its wait says for how long and whether that failed.
    for (Participant& caller : root.callers) {
      std::vector<NodeId> nodes;
      append_nodes_of(caller.process, nodes);
      for (const NodeId node : nodes) {
        if (caller.call != nullptr && participant(node).call == caller.call) caller.wait = participant(node).wait;
      }
    }
    add(std::move(root), own);
  }

  // Whoever shares a communicator with the dead and waits in it, waits for them.
  void add_deaths(const Job& job) {
    Root root{.kind = RootKind::death, .proven = true};
    std::unordered_set<const Communicator*> affected;
    std::vector<NodeId> nodes;
    for (const Process* process : find_first_deaths(job, graph_)) {
      if (at_a_mismatch(*process)) continue;
      root.absent.push_back({process});
      for (const Member& member : process->members) affected.insert(member.communicator);
      append_nodes_of(process, nodes);
    }
    if (root.absent.empty()) return;
    for (NodeId node = 0; node < open_.size(); ++node) {
      const Participant& waiter = participant(node);
      const bool has_failed = waiter.wait != nullptr && waiter.wait->failed;
      const bool is_affected = waiter.member != nullptr && affected.contains(waiter.member->communicator) &&
                               (waiter.call == nullptr || waiter.call->channel == nullptr);
      if (kind(node) == Kind::waiter && (has_failed || is_affected)) nodes.push_back(node);
    }
    add(std::move(root), nodes);
    roots_.back().callers = std::exchange(roots_.back().bystanders, {});
  }

  void add_proven_sinks() {
    std::vector<bool> stuck = stuck_;
    for (NodeId node = 0; node < stuck.size(); ++node) stuck[node] = stuck[node] && open_[node];
    add_sinks(stuck, true);
  }

  void add_other_sinks() { add_sinks(std::vector(open_), false); }

  // An error on a communicator that also lacks a rank is what that rank's end looks like to the others.
  void add_reported_error(const Communicator& communicator) {
    const auto has_failed = [](const Member* member) {
      return member->error != 0 && !member->process->ended_well() && !was_replaced(*member);
    };
    const auto is_accounted_for = [&](const Member* member) { return accounted_for_.contains(member->process); };
    if (std::ranges::none_of(communicator.members, has_failed) ||
        std::ranges::any_of(communicator.members, is_accounted_for))
      return;
    Root root{.kind = RootKind::reported_error, .proven = true};
    std::vector<NodeId> own;
    for (const Member* member : communicator.members) {
      root.callers.push_back({member->process, member, first_call_not_passed(*member)});
      append_nodes_of(member->process, own);
    }
    add(std::move(root), own);
  }

  void add_unstarted_launches(const Job& job) {
    std::vector<NodeId> meetings;
    std::ranges::copy_if(unexplained_, std::back_inserter(meetings), [&](NodeId sink) {
      return kind(sink) == Kind::meeting &&
             std::ranges::any_of(sources_[sink], [&](NodeId waiter) { return is_running_call(waiter); }) &&
             std::ranges::none_of(sources_[sink],
                                  [&](NodeId waiter) { return accounted_for_.contains(participant(waiter).process); });
    });
    std::vector<NodeId> calls = sources_of(meetings);
    std::erase_if(calls, [&](NodeId waiter) { return !is_running_call(waiter); });
    if (auto root = find_unstarted_launches(job, participants(calls, Kind::waiter))) add(std::move(*root), meetings);
  }

  // Last, since a wait with nobody missing is often just the finished half of a launch that is stuck for another
  // reason.
  void add_unexplained_sinks() {
    // Each meeting that is put down to a root may hold up further launches.
    while (std::erase_if(unexplained_, [&](NodeId sink) { return join_root_of_its_launch(sink); }) > 0) {
    }
    std::vector<NodeId> without_meeting;
    const bool has_a_cause = !roots_.empty();
    for (const NodeId sink : unexplained_) {
      if (kind(sink) == Kind::meeting) {
        add_unexplained(sources_of({sink}));
      } else if (open_[sink] && !(has_a_cause && is_in_an_unmatched_call(participant(sink)))) {
        without_meeting.push_back(sink);
      }
    }
    add_unexplained(without_meeting);
  }

  std::vector<Root> take() { return std::move(roots_); }

 private:
  Kind kind(NodeId node) const { return graph_.meaning(node).kind; }
  const Participant& participant(NodeId node) const { return graph_.meaning(node).participant; }

  // The nodes of a process are chained. Most jobs never need that.
  void append_nodes_of(const Process* process, std::vector<NodeId>& nodes) {
    const NodeId none = open_.size();
    if (next_of_process_.empty()) {
      next_of_process_.resize(none);
      for (NodeId node = none; node-- > 0;) {
        if (kind(node) != Kind::meeting)
          next_of_process_[node] =
              std::exchange(first_of_process_.try_emplace(participant(node).process, none).first, node);
      }
    }
    const NodeId* first = first_of_process_.find(process);
    for (NodeId node = first != nullptr ? *first : none; node != none; node = next_of_process_[node])
      nodes.push_back(node);
  }

  bool at_a_mismatch(const Process& process) const {
    return std::ranges::any_of(roots_, [&](const Root& root) {
      return std::ranges::count(root.callers, &process, &Participant::process) != 0;
    });
  }

  // It may well wait for the ranks of another root.
  static bool is_in_an_unmatched_call(const Participant& participant) {
    return participant.wait != nullptr && participant.wait->kind == trace::WaitKind::call &&
           participant.member == nullptr;
  }

  static bool is_busy_device(const Participant& participant) {
    const bool is_queued = participant.call != nullptr && participant.call->stage == Stage::queued &&
                           participant.member->head.behind.empty();
    const bool waits_for_own_work = participant.wait != nullptr && participant.wait->kind == trace::WaitKind::device &&
                                    participant.wait->behind.empty();
    return participant.process->device_is_followed && (is_queued || waits_for_own_work);
  }

  // The absent ranks that one meeting lacks are one root, and so are all busy devices.
  void add_sinks(const std::vector<bool>& included, bool proven) {
    std::map<GlobalRank, std::vector<NodeId>> issuers_of;
    std::vector<NodeId> busy;
    for (const std::vector<NodeId>& sink : find_sinks(graph_.nodes(), sources_, included)) {
      const NodeId first = sink.front();
      if (sink.size() > 1) {
        add({.kind = RootKind::cycle, .proven = proven, .callers = participants(sink, Kind::waiter)}, sink);
      } else if (kind(first) == Kind::issuer) {
        issuers_of[participant(first).rank()].push_back(first);
      } else if (kind(first) == Kind::waiter && is_busy_device(participant(first))) {
        busy.push_back(first);
      } else {
        unexplained_.push_back(first);
      }
    }
    // A rank that several meetings lack is still one cause, and goes with the meeting that lacks most.
    std::map<NodeId, std::vector<NodeId>> absent_from;
    for (const auto& [rank, issuers] : issuers_of) {
      std::vector<NodeId> meetings;
      for (const NodeId issuer : issuers)
        meetings.insert(meetings.end(), sources_[issuer].begin(), sources_[issuer].end());
      const NodeId widest = std::ranges::max(
          meetings, {}, [&](NodeId meeting) { return std::pair(graph_.nodes()[meeting].edges.size(), ~meeting); });
      absent_from[widest].insert(absent_from[widest].end(), issuers.begin(), issuers.end());
    }
    for (const auto& [meeting, issuers] : absent_from) add_absence(issuers, proven);
    add_busy_devices(busy);
  }

  // A device that is only at work is no culprit beside one that has stood still for much longer.
  void add_busy_devices(std::vector<NodeId> busy) {
    if (busy.empty()) return;
    const auto waited = [&](NodeId node) { return participant(node).waited(); };
    const Seconds longest = waited(std::ranges::max(busy, {}, waited));
    std::erase_if(busy, [&](NodeId node) { return waited(node) < longest / 2; });
    add({.kind = RootKind::busy_device, .absent = participants(busy, Kind::waiter)}, busy);
  }

  bool is_running_call(NodeId node) const {
    return kind(node) == Kind::waiter && participant(node).call != nullptr &&
           participant(node).call->stage == Stage::running;
  }

  // In a group or a graph, a call shows as running while it is still behind another that is stuck.
  bool join_root_of_its_launch(NodeId sink) {
    if (kind(sink) != Kind::meeting) return false;
    for (const NodeId waiter : sources_[sink]) {
      const std::size_t* holder = is_running_call(waiter) ? root_holding_.find(participant(waiter).process) : nullptr;
      if (holder == nullptr) continue;
      const std::size_t root = *holder;
      add_bystanders(root, close({sink}));
      return true;
    }
    return false;
  }

  void add_unexplained(std::vector<NodeId> waiters) {
    std::erase_if(waiters, [&](NodeId node) { return accounted_for_.contains(participant(node).process); });
    add({.kind = RootKind::no_progress, .callers = participants(waiters, Kind::waiter)}, waiters);
  }

  // An any-source receive, or a member of a rooted collective, may do without a rank that has gone.
  void add_absence(const std::vector<NodeId>& issuers, bool gone_for_good) {
    const std::vector<NodeId> meetings = sources_of(issuers);
    std::vector<NodeId> needy;
    std::ranges::copy_if(meetings, std::back_inserter(needy),
                         [&](NodeId meeting) { return !gone_for_good || stuck_[meeting]; });
    Root root{.kind = RootKind::absence, .proven = gone_for_good};
    root.callers = participants(sources_of(needy), Kind::waiter);
    root.absent = participants(issuers, Kind::issuer);
    if (root.is_absence_for_good()) return_to_first_unmet_calls(root);
    if (!root.callers.empty()) add(std::move(root), gone_for_good ? needy : issuers);
  }

  std::vector<NodeId> sources_of(const std::vector<NodeId>& nodes) const {
    std::vector<NodeId> found;
    for (const NodeId node : nodes)
      std::ranges::copy_if(sources_[node], std::back_inserter(found), [&](NodeId source) { return open_[source]; });
    std::ranges::sort(found);
    found.erase(std::ranges::unique(found).begin(), found.end());
    return found;
  }

  // A rank may wait at several depths: its host for a queued call, and that for a running one. It shows at the deepest.
  Participants participants(std::span<const NodeId> nodes, Kind wanted) const {
    struct Candidate {
      std::uint64_t depth;  // with the rank above it
      std::uint64_t order;
      std::uint32_t place;
      NodeId node;

      auto operator<=>(const Candidate&) const = default;
    };
    std::vector<Candidate> candidates;
    for (const NodeId node : nodes) {
      if (kind(node) == wanted) candidates.push_back({0, 0, static_cast<std::uint32_t>(candidates.size()), node});
    }
    // In the order of the nodes, the parts of a process lie together in memory.
    std::ranges::sort(candidates, {}, &Candidate::node);
    for (Candidate& candidate : candidates) {
      const Participant& one = participant(candidate.node);
      const unsigned height = one.call == nullptr                ? 3
                              : one.call->stage == Stage::queued ? 2
                              : one.wait == nullptr              ? 1
                                                                 : 0;
      const auto rank = static_cast<std::uint64_t>(static_cast<std::int64_t>(one.rank()) - INT32_MIN);
      candidate.depth = (rank << 3U) | (one.is_in_background() ? 4U : 0U) | height;
      candidate.order = one.call == nullptr ? 0 : one.call->order;
    }
    const auto drop_repeats = [&] {
      const auto is_same_rank = [&](const Candidate& left, const Candidate& right) {
        return left.depth >> 3U == right.depth >> 3U &&
               participant(left.node).process == participant(right.node).process;
      };
      std::size_t kept = 0;
      for (const Candidate& candidate : candidates) {
        if (kept == 0 || !is_same_rank(candidates[kept - 1], candidate)) candidates[kept++] = candidate;
        candidates[kept - 1] = std::min(candidates[kept - 1], candidate);
      }
      candidates.resize(kept);
    };
    drop_repeats();
    std::ranges::sort(candidates);
    drop_repeats();
    Participants found;
    found.reserve(candidates.size());
    for (const Candidate& candidate : candidates) found.push_back(participant(candidate.node));
    return found;
  }

  // Closes these nodes and all that lead to them, and returns those that were open.
  std::vector<NodeId> close(std::vector<NodeId> reached) {
    std::erase_if(reached, [&](NodeId node) { return !open_[node]; });
    for (const NodeId node : reached) open_[node] = false;
    for (std::size_t next = 0; next < reached.size(); ++next) {
      for (const NodeId source : sources_[reached[next]]) {
        if (open_[source]) reached.push_back(source);
        open_[source] = false;
      }
    }
    return reached;
  }

  Participants waiters_outside(std::span<const NodeId> nodes, const Processes& own) const {
    Participants waiters = participants(nodes, Kind::waiter);
    std::erase_if(waiters, [&](const Participant& waiter) { return own.contains(waiter.process); });
    return waiters;
  }

  void add_bystanders(std::size_t index, const std::vector<NodeId>& reached) {
    Root& root = roots_[index];
    Processes listed = processes_of(root);
    for (const Participant& bystander : root.bystanders) listed[bystander.process] = true;
    std::ranges::copy(waiters_outside(reached, listed), std::back_inserter(root.bystanders));
    account_for(index, reached);
  }

  void account_for(std::size_t index, const std::vector<NodeId>& reached) {
    const Root& root = roots_[index];
    if (root.kind == RootKind::no_progress) return;
    for (const Participants* participants : {&root.callers, &root.absent, &root.bystanders}) {
      for (const Participant& one : *participants) accounted_for_[one.process] = true;
    }
    for (const NodeId node : reached) {
      if (is_running_call(node)) root_holding_.try_emplace(participant(node).process, index);
    }
  }

  // What is left to say of such ranks is that they have not come to the calls in which the others wait.
  Root absence_of(const Processes& own, const std::vector<NodeId>& reached) const {
    Root root{.kind = RootKind::absence};
    std::vector<NodeId> waiters;
    Ranks listed;
    for (const NodeId meeting : reached) {
      if (kind(meeting) != Kind::meeting || waiters_outside(sources_[meeting], own).empty()) continue;
      bool lacks_one = false;
      for (const NodeId missing : graph_.nodes()[meeting].edges) {
        if (!own.contains(participant(missing).process)) continue;
        lacks_one = true;
        if (listed.insert(participant(missing).rank()).second) root.absent.push_back(participant(missing));
      }
      if (lacks_one) waiters.insert(waiters.end(), sources_[meeting].begin(), sources_[meeting].end());
    }
    root.callers = waiters_outside(waiters, own);
    return root;
  }

  // Everything that leads to the root is explained by it.
  void add(Root root, std::vector<NodeId> nodes) {
    const Processes own = processes_of(root);
    const std::vector<NodeId> reached = close(std::move(nodes));
    if (own.empty()) return;
    root.bystanders = waiters_outside(reached, own);
    const bool is_passing = root.kind == RootKind::busy_device || root.kind == RootKind::no_progress;
    if (Root absence = is_passing && is_younger_than_its_effects(root) ? absence_of(own, reached) : Root{};
        !absence.callers.empty()) {
      roots_.push_back(std::move(absence));
      return add_bystanders(roots_.size() - 1, reached);
    }
    roots_.push_back(std::move(root));
    account_for(roots_.size() - 1, reached);
  }

  WaitGraph graph_;
  Sources sources_;
  std::vector<bool> open_;
  std::vector<bool> stuck_;
  PointerMap<Process, NodeId> first_of_process_;
  std::vector<NodeId> next_of_process_;
  std::vector<NodeId> unexplained_;
  Processes accounted_for_;
  PointerMap<Process, std::size_t> root_holding_;  // one of its running calls
  std::vector<Root> roots_;
};

}  // namespace

std::vector<Root> find_roots(const Job& job, const Tolerated& tolerated) {
  std::optional<RootFinder> graph;
  std::vector<Root> mismatches;
  run_side_by_side(
      job.processes.size(), [&] { graph.emplace(job); }, [&] { mismatches = find_mismatches(job, tolerated); });
  RootFinder& finder = graph.value();
  for (Root& mismatch : mismatches) finder.add_mismatch(std::move(mismatch));
  if (auto conflict = find_group_conflict(job)) finder.add_mismatch(std::move(*conflict));
  finder.add_deaths(job);
  finder.add_proven_sinks();
  finder.add_other_sinks();
  for (const Communicator& communicator : job.communicators) finder.add_reported_error(communicator);
  finder.add_unstarted_launches(job);
  finder.add_unexplained_sinks();
  std::vector<Root> roots = finder.take();
  for (Root& root : roots) {
    root.job = &job;
    set_old_snapshots_aside(root);
    root.may_resolve = root.proven && may_resolve(root);
  }
  return roots;
}

}  // namespace whyhang
