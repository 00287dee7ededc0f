#include "analyzer/match/roots.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "analyzer/match/collectives.h"
#include "analyzer/match/wait_graph.h"

namespace whyhang {
namespace {

using Kind = WaitGraph::Kind;
using Processes = std::unordered_set<const Process*>;

Processes processes_of(const Root& root) {
  Processes processes;
  for (const Parties* parties : {&root.callers, &root.absent}) {
    for (const Party& party : *parties) processes.insert(party.process);
  }
  return processes;
}

// A mismatch follows from another if a process met the other first. Where two processes met them in opposite orders,
// the one found first stands.
std::vector<Root> find_mismatches(const Job& job) {
  std::vector<Root> all;
  std::unordered_map<const Process*, std::uint64_t> earliest;
  for (const Communicator& communicator : job.communicators) {
    if (auto mismatch = find_first_mismatch(communicator)) all.push_back(std::move(*mismatch));
  }
  for (const Root& root : all) {
    for (const Party& party : root.callers) {
      std::uint64_t& order = earliest.try_emplace(party.process, party.call->order).first->second;
      order = std::min(order, party.call->order);
    }
  }
  std::vector<Root> roots;
  std::ranges::copy_if(all, std::back_inserter(roots), [&](const Root& root) {
    return std::ranges::all_of(root.callers,
                               [&](const Party& party) { return earliest[party.process] == party.call->order; });
  });
  if (roots.empty() && !all.empty()) roots.push_back(all.front());
  return roots;
}

class RootFinder {
 public:
  explicit RootFinder(const Job& job)
      : graph_(job),
        sources_(reversed(graph_.nodes())),
        open_(graph_.nodes().size(), true),
        stuck_(find_stuck(graph_.nodes())) {
    for (NodeId node = 0; node < open_.size(); ++node) {
      if (kind(node) != Kind::meeting) nodes_of_[party(node).process].push_back(node);
    }
  }

  void add_mismatch(Root root) {
    std::vector<NodeId> own;
    for (const Process* process : processes_of(root))
      own.insert(own.end(), nodes_of_[process].begin(), nodes_of_[process].end());
    // Where a caller waits in the very call, its wait says for how long and whether that failed.
    for (Party& caller : root.callers) {
      for (const NodeId node : nodes_of_[caller.process]) {
        if (party(node).call == caller.call) caller.wait = party(node).wait;
      }
    }
    add(std::move(root), own);
  }

  void add_proven_sinks() {
    std::vector<bool> stuck = stuck_;
    for (NodeId node = 0; node < stuck.size(); ++node) stuck[node] = stuck[node] && open_[node];
    add_sinks(stuck, true);
  }

  void add_other_sinks() { add_sinks(std::vector(open_), false); }

  std::vector<Root> take() { return std::move(roots_); }

 private:
  Kind kind(NodeId node) const { return graph_.meaning(node).kind; }
  const Party& party(NodeId node) const { return graph_.meaning(node).party; }

  // Sinks that are not cycles merge: the absent ranks that one meeting lacks are one root, and so are all who wait with
  // nobody missing.
  void add_sinks(const std::vector<bool>& included, bool proven) {
    std::map<NodeId, std::vector<NodeId>> absent_from;
    std::vector<NodeId> unexplained;
    for (const std::vector<NodeId>& sink : find_sinks(graph_.nodes(), included)) {
      if (sink.size() > 1) {
        add({.kind = RootKind::cycle, .proven = proven, .callers = parties(sink, Kind::waiter)}, sink);
      } else if (kind(sink.front()) == Kind::issuer) {
        absent_from[std::ranges::min(sources_[sink.front()])].push_back(sink.front());
      } else {
        unexplained.push_back(sink.front());
      }
    }
    for (const auto& [meeting, issuers] : absent_from) add_absence(issuers, proven);
    if (unexplained.empty()) return;
    const std::vector<NodeId> direct = sources_of(unexplained);
    unexplained.insert(unexplained.end(), direct.begin(), direct.end());
    add({.kind = RootKind::no_progress, .callers = parties(unexplained, Kind::waiter)}, unexplained);
  }

  // An any-source receive, or a member of a rooted collective, may do without a rank that has gone.
  void add_absence(const std::vector<NodeId>& issuers, bool gone_for_good) {
    const std::vector<NodeId> meetings = sources_of(issuers);
    std::vector<NodeId> needy;
    std::ranges::copy_if(meetings, std::back_inserter(needy),
                         [&](NodeId meeting) { return !gone_for_good || stuck_[meeting]; });
    Root root{.kind = RootKind::absence, .proven = gone_for_good};
    root.callers = parties(sources_of(needy), Kind::waiter);
    root.absent = parties(issuers, Kind::issuer);
    if (!root.callers.empty()) add(std::move(root), gone_for_good ? needy : issuers);
  }

  std::vector<NodeId> sources_of(const std::vector<NodeId>& nodes) const {
    std::set<NodeId> found;
    for (const NodeId node : nodes) found.insert(sources_[node].begin(), sources_[node].end());
    std::erase_if(found, [&](NodeId node) { return !open_[node]; });
    return {found.begin(), found.end()};
  }

  Parties parties(const std::vector<NodeId>& nodes, Kind wanted) const {
    Parties found;
    for (const NodeId node : nodes) {
      if (kind(node) == wanted) found.push_back(party(node));
    }
    std::ranges::stable_sort(found, {}, &Party::rank);
    return found;
  }

  // Everything that leads to the root is explained by it, and is closed.
  void add(Root root, std::vector<NodeId> reached) {
    const Processes own = processes_of(root);
    std::erase_if(reached, [&](NodeId node) { return !open_[node]; });
    for (const NodeId node : reached) open_[node] = false;
    for (std::size_t next = 0; next < reached.size(); ++next) {
      for (const NodeId source : sources_[reached[next]]) {
        if (open_[source]) reached.push_back(source);
        open_[source] = false;
      }
    }
    root.bystanders = parties(reached, Kind::waiter);
    std::erase_if(root.bystanders, [&](const Party& bystander) { return own.contains(bystander.process); });
    if (!root.callers.empty()) roots_.push_back(std::move(root));
  }

  WaitGraph graph_;
  std::vector<std::vector<NodeId>> sources_;
  std::vector<bool> open_;
  std::vector<bool> stuck_;
  std::unordered_map<const Process*, std::vector<NodeId>> nodes_of_;
  std::vector<Root> roots_;
};

}  // namespace

std::vector<Root> find_roots(const Job& job) {
  RootFinder finder(job);
  for (Root& mismatch : find_mismatches(job)) finder.add_mismatch(std::move(mismatch));
  finder.add_proven_sinks();
  finder.add_other_sinks();
  return finder.take();
}

bool has_stalled(const Root& root, Seconds timeout) {
  const auto has_waited = [&](const Party& party) {
    if (party.wait != nullptr) return party.wait->duration >= timeout;
    return !party.process->calls.empty() && party.process->calls.back().age >= timeout;
  };
  // A cycle has only existed since its last wait began.
  return root.kind == RootKind::cycle ? std::ranges::all_of(root.callers, has_waited)
                                      : std::ranges::any_of(root.callers, has_waited);
}

}  // namespace whyhang
