#include "analyzer/flow/call_graph.h"

#include <algorithm>

#include "analyzer/model/invariant.h"

namespace whyhang {

CallGraph::CallGraph(std::span<const GraphStack> stacks) {
  for (const GraphStack& stack : stacks) add_stack(stack);
  entries_.resize(contexts_.size());
  for (const NodeId last : lay_out(0)) nodes_[last].edges.push_back({kExit, 0, Turn::returns});
}

void CallGraph::add_stack(const GraphStack& stack) {
  WHYHANG_ASSERT(!stack.empty());
  CallSite* site = nullptr;
  std::vector<std::size_t> root(contexts_.empty() ? 0 : 1);
  for (auto step = stack.begin(); step != stack.end(); ++step) {
    std::vector<std::size_t>& callees = site != nullptr ? site->callees : root;
    const auto is_its_code = [&](std::size_t context) { return contexts_[context].code->runs_code_of(*step->frame); };
    if (std::ranges::none_of(callees, is_its_code)) {
      callees.push_back(contexts_.size());
      contexts_.push_back({{stack.begin(), step}, step->frame});
      sites_.emplace_back();
    }
    site = &sites_[*std::ranges::find_if(callees, is_its_code)][step->frame->offset];
    site->line = step->frame->line;
    site->calls_through_others = site->calls_through_others || step->calls_through_others;
  }
  WHYHANG_ASSERT(root.size() == 1);
  ends_.push_back(site);
}

NodeId CallGraph::add_node(std::size_t context) {
  nodes_.push_back({context, {}});
  return nodes_.size() - 1;
}

std::vector<NodeId> CallGraph::lay_out(std::size_t context) {
  const Jumps& jumps = *contexts_[context].code->jumps;
  const ControlFlow& flow = flows_.try_emplace(&jumps, jumps).first->second;
  const NodeId first = nodes_.size();
  for (std::size_t block = 0; block < flow.blocks().size(); ++block) add_node(context);

  const auto edge_between = [&](NodeId source, NodeId target) {
    const unsigned left = flow.count_loops_left(source, target);
    if (flow.is_back_edge(source, target))
      return Edge{first + target, left + 1, left > 0 ? Turn::leaves_loop : Turn::repeats_loop};
    // To leave a loop from its first block takes one step back to that block, which has been paid for.
    return Edge{first + target, left - (left > 0 && flow.is_loop_header(source) ? 1 : 0),
                left > 0 ? Turn::leaves_loop : Turn::none};
  };
  // Each node of a block is a place from which it may raise.
  const auto add_handlers = [&](NodeId node, NodeId block) {
    for (const NodeId handler : flow.blocks()[block].handlers) {
      const std::uint32_t line = flow.can_go_on_from(handler) ? flow.blocks()[handler].handler_line : 0;
      nodes_[node].edges.push_back({first + handler, edge_between(block, handler).cost + 1, Turn::raises, line});
    }
  };

  std::vector<NodeId> lasts;
  entries_[context] = add_node(context);
  nodes_[entries_[context]].edges.push_back({first});
  auto site = sites_[context].begin();
  for (NodeId index = 0; index < flow.blocks().size(); ++index) {
    const ControlFlow::Block& block = flow.blocks()[index];
    NodeId node = first + index;
    add_handlers(node, index);
    for (; site != sites_[context].end() && flow.block_at(site->first) == index; ++site) {
      CallSite& call = site->second;
      call.before = add_node(context);
      call.after = add_node(context);
      nodes_[node].edges.push_back({call.before});
      link_callees(context, call);
      node = call.after;
      add_handlers(node, index);
    }
    const NodeId end = add_node(context);
    nodes_[node].edges.push_back({end});
    if (block.returns || block.yields) lasts.push_back(end);
    for (const NodeId target : block.next) {
      Edge edge = edge_between(index, target);
      edge.line = block.test_line;
      // A generator goes on from there when it is next called.
      nodes_[block.yields ? entries_[context] : end].edges.push_back(edge);
    }
  }
  return lasts;
}

void CallGraph::link_callees(std::size_t context, const CallSite& site) {
  std::vector<NodeId> returns;
  for (const std::size_t callee : site.callees) {
    const NodeId returned = returns.emplace_back(add_node(context));
    for (const NodeId last : lay_out(callee)) nodes_[last].edges.push_back({returned, 0, Turn::returns});
    nodes_[returned].edges.push_back({site.after});
    // Ranks can part by calling different functions from one place.
    nodes_[site.before].edges.push_back({entries_[callee], 0, Turn::none, site.calls_through_others ? 0 : site.line});
    // Code that has no frame, such as sum(), may resume a generator.
    if (nodes_[entries_[callee]].edges.size() > 1) nodes_[returned].edges.push_back({entries_[callee], 1});
  }
  for (std::size_t index = 0; site.calls_through_others && index < returns.size(); ++index) {
    for (const std::size_t callee : site.callees) {
      if (callee != site.callees[index]) nodes_[returns[index]].edges.push_back({entries_[callee]});
    }
  }
}

}  // namespace whyhang
