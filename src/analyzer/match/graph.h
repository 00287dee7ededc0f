// A wait-for graph, with no word of what its nodes are.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace whyhang {

using NodeId = std::size_t;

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

// The nodes that can never go on.
std::vector<bool> find_stuck(const std::vector<Node>& graph);
// Among the included nodes, the strongly connected components that point at no other.
std::vector<std::vector<NodeId>> find_sinks(const std::vector<Node>& graph, const std::vector<bool>& included);
// For each node, those that point at it.
std::vector<std::vector<NodeId>> reversed(const std::vector<Node>& graph);

}  // namespace whyhang
