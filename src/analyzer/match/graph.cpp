#include "analyzer/match/graph.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace whyhang {

Sources::Sources(const std::vector<Node>& graph) : first_(graph.size() + 1) {
  for (const Node& node : graph) {
    for (const NodeId target : node.edges) ++first_[target];
  }
  std::partial_sum(first_.begin(), first_.end(), first_.begin());
  sources_.resize(first_.back());
  for (NodeId node = graph.size(); node-- > 0;) {
    for (const NodeId target : graph[node].edges) sources_[--first_[target]] = node;
  }
}

// Assume that everything is stuck, free what needs nothing, and let that spread against the edges.
std::vector<bool> find_stuck(const std::vector<Node>& graph, const Sources& sources) {
  std::vector<std::uint32_t> lacking(graph.size());
  std::vector<NodeId> freed;
  for (NodeId node = 0; node < graph.size(); ++node) {
    const std::size_t edges = graph[node].edges.size();
    switch (graph[node].needs) {
      case Needs::nothing: break;
      case Needs::all: lacking[node] = edges; break;
      case Needs::any: lacking[node] = std::min<std::size_t>(edges, 1); break;
      case Needs::impossible: lacking[node] = edges + 1; break;
    }
    if (lacking[node] == 0) freed.push_back(node);
  }
  std::vector<bool> stuck(graph.size(), true);
  while (!freed.empty()) {
    const NodeId node = freed.back();
    freed.pop_back();
    stuck[node] = false;
    for (const NodeId source : sources[node]) {
      if (lacking[source] == 0) continue;
      if (--lacking[source] == 0) freed.push_back(source);
    }
  }
  return stuck;
}

// Kosaraju's algorithm, without recursion, since a chain of waits can be as long as the job is wide. The node that a
// search of the reversed graph finishes last lies in a sink, and a search forwards from it covers exactly its
// component.
std::vector<std::vector<NodeId>> find_sinks(const std::vector<Node>& graph, const Sources& sources,
                                            const std::vector<bool>& included) {
  std::vector<NodeId> by_finish;
  std::vector<bool> open = included;
  std::vector<std::pair<NodeId, std::size_t>> path;
  for (NodeId start = 0; start < graph.size(); ++start) {
    if (!open[start]) continue;
    open[start] = false;
    for (path.emplace_back(start, 0); !path.empty();) {
      auto& [node, next] = path.back();
      if (next == sources[node].size()) {
        by_finish.push_back(node);
        path.pop_back();
      } else if (const NodeId source = sources[node][next++]; open[source]) {
        open[source] = false;
        path.emplace_back(source, 0);
      }
    }
  }

  std::vector<std::vector<NodeId>> sinks;
  const NodeId unassigned = graph.size();
  std::vector<NodeId> component_of(graph.size(), unassigned);
  std::ranges::reverse(by_finish);
  std::vector<NodeId> component;
  for (const NodeId leader : by_finish) {
    if (component_of[leader] != unassigned) continue;
    component_of[leader] = leader;
    component.assign(1, leader);
    bool is_sink = true;
    for (std::size_t next = 0; next < component.size(); ++next) {
      for (const NodeId target : graph[component[next]].edges) {
        if (!included[target]) continue;
        if (component_of[target] == unassigned) {
          component_of[target] = leader;
          component.push_back(target);
        }
        is_sink = is_sink && component_of[target] == leader;
      }
    }
    if (is_sink) sinks.push_back(component);
  }
  return sinks;
}

}  // namespace whyhang
