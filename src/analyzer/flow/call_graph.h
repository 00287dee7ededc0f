// The ways that a Python program can take between recorded calls. It joins the control flow of every function on the
// given stacks, with a copy of a function for each place that calls it. Functions that are on no stack are plain steps.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <vector>

#include "analyzer/flow/control_flow.h"

namespace whyhang {

// A frame, with what the graph must know of the frame after it.
struct GraphFrame {
  const CodeFrame* frame = nullptr;
  bool calls_through_others = false;  // whose frames are left out, so it may call several functions in turn
};
using GraphStack = std::vector<GraphFrame>;  // from the outermost

class CallGraph {
 public:
  enum class Turn : std::uint8_t { none, leaves_loop, repeats_loop, returns, raises };

  struct Edge {
    NodeId to = 0;
    unsigned cost = 0;  // one for each time that it repeats a loop, leaves one, or raises
    Turn turn{};
    std::uint32_t line = 0;  // at which a rank chooses it; zero where the choice has no line
  };

  struct Node {
    std::size_t context = 0;
    std::vector<Edge> edges;
  };

  // One function, as called from one place.
  struct Context {
    GraphStack callers;
    const CodeFrame* code = nullptr;
  };

  // The stacks begin in the same function, and each ends at a call that no rank can pass without a record.
  explicit CallGraph(std::span<const GraphStack> stacks);

  const std::vector<Node>& nodes() const { return nodes_; }
  const Context& context_of(NodeId node) const { return contexts_[nodes_[node].context]; }
  NodeId entry() const { return entries_.front(); }
  NodeId exit() const { return kExit; }
  // By the index of a stack. Where other stacks go on below its last frame, it stands behind that call.
  NodeId before(std::size_t stack) const { return ends_[stack]->callees.empty() ? ends_[stack]->before : after(stack); }
  NodeId after(std::size_t stack) const { return ends_[stack]->after; }

 private:
  static constexpr NodeId kExit = 0;

  struct CallSite {
    std::uint32_t line = 0;
    bool calls_through_others = false;
    std::vector<std::size_t> callees;
    NodeId before = 0;
    NodeId after = 0;
  };

  void add_stack(const GraphStack& stack);
  NodeId add_node(std::size_t context);
  // Returns the nodes from which the function goes back to its caller.
  std::vector<NodeId> lay_out(std::size_t context);
  void link_callees(std::size_t context, const CallSite& site);

  std::vector<Node> nodes_{Node{}};
  std::vector<Context> contexts_;
  std::deque<std::map<std::uint32_t, CallSite>> sites_;  // by context and offset
  std::vector<NodeId> entries_;                          // by context
  std::vector<const CallSite*> ends_;
  std::map<const Jumps*, ControlFlow> flows_;
};

}  // namespace whyhang
