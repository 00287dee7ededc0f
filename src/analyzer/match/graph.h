// A wait-for graph, with no word of what its nodes are.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace whyhang {

using NodeId = std::uint32_t;

enum class Needs : std::uint8_t {
  nothing,     // may go on by itself; its edges only say what it is likely to be waiting for
  all,         // goes on when all that it points at have
  any,         // goes on when one of them has
  impossible,  // will never go on
};

struct Node {
  Needs needs = Needs::nothing;
  std::vector<NodeId> edges;
};

// For each node, those that point at it.
class Sources {
 public:
  explicit Sources(const std::vector<Node>& graph);

  std::span<const NodeId> operator[](NodeId node) const {
    return std::span(sources_).subspan(first_[node], first_[node + 1] - first_[node]);
  }

 private:
  std::vector<std::uint32_t> first_;
  std::vector<NodeId> sources_;
};

// The nodes that can never go on.
std::vector<bool> find_stuck(const std::vector<Node>& graph, const Sources& sources);
// Among the included nodes, the strongly connected components that point at no other.
std::vector<std::vector<NodeId>> find_sinks(const std::vector<Node>& graph, const Sources& sources,
                                            const std::vector<bool>& included);
inline std::vector<std::vector<NodeId>> find_sinks(const std::vector<Node>& graph) {
  return find_sinks(graph, Sources(graph), std::vector(graph.size(), true));
}

}  // namespace whyhang
