#include "analyzer/barrier/ir/flow.h"

#include <algorithm>
#include <limits>
#include <span>

namespace whyhang::barrier {
namespace {

constexpr BlockId kUnvisited = std::numeric_limits<BlockId>::max();

std::span<const BlockId> successors_of(const Block& block) { return {block.next.data(), block.successor_count()}; }

// Appends what can be reached from `start` and is not yet `seen`.
template <typename Edges>
void append_post_order(BlockId start, const Edges& edges_of, std::vector<bool>& seen, std::vector<BlockId>& order) {
  std::vector<std::pair<BlockId, std::size_t>> stack{{start, 0}};
  seen[start] = true;
  while (!stack.empty()) {
    const auto [node, index] = stack.back();
    const std::span<const BlockId> edges = edges_of(node);
    if (index == edges.size()) {
      order.push_back(node);
      stack.pop_back();
      continue;
    }
    ++stack.back().second;
    if (!seen[edges[index]]) {
      seen[edges[index]] = true;
      stack.emplace_back(edges[index], 0);
    }
  }
}

std::vector<BlockId> post_order_of(const Kernel& kernel) {
  std::vector<bool> seen(kernel.blocks.size());
  std::vector<BlockId> order;
  append_post_order(0, [&](BlockId block) { return successors_of(kernel.blocks[block]); }, seen, order);
  return order;
}

// Cooper, Harvey and Kennedy, "A Simple, Fast Dominance Algorithm". Nodes are numbered in reverse post-order.
template <typename Edges>
std::vector<BlockId> dominators_in_order(std::size_t count, const Edges& predecessors_of) {
  std::vector<BlockId> parent(count, kUnvisited);
  parent[0] = 0;
  for (bool changed = true; changed;) {
    changed = false;
    for (BlockId node = 1; node < count; ++node) {
      BlockId common = kUnvisited;
      const std::vector<BlockId>& predecessors = predecessors_of(node);
      // The deepest come last, and starting with them keeps a long chain of early exits linear.
      for (std::size_t index = predecessors.size(); index-- > 0;) {
        BlockId other = predecessors[index];
        if (parent[other] == kUnvisited) continue;
        if (common == kUnvisited) common = other;
        while (common != other) {
          BlockId& deeper = common > other ? common : other;
          deeper = parent[deeper];
        }
      }
      changed |= parent[node] != common;
      parent[node] = common;
    }
  }
  return parent;
}

void turn_traps_into_requirements(Kernel& kernel) {
  std::vector<bool> doomed(kernel.blocks.size());
  for (const BlockId id : post_order_of(kernel)) {
    Block& block = kernel.blocks[id];
    doomed[id] = block.ending != Ending::leave &&
                 std::ranges::all_of(successors_of(block), [&](BlockId next) { return doomed[next]; });
    if (block.ending != Ending::branch) continue;
    const auto [if_true, if_false] = block.next;
    if (doomed[if_true] != doomed[if_false]) {
      block.code.push_back({.op = Op::require, .detail = doomed[if_false] ? 1U : 0U, .inputs = {block.condition}});
      if (doomed[if_true]) block.next[0] = if_false;
    } else if (if_true != if_false) {
      continue;
    }
    block.ending = Ending::jump;
    block.condition = kUndefined;
  }
}

std::vector<BlockId> find_post_dominators(const Kernel& kernel) {
  const auto end = static_cast<BlockId>(kernel.blocks.size());
  const auto backward = [&](BlockId block) { return std::span<const BlockId>(kernel.blocks[block].predecessors); };
  std::vector<bool> seen(end);
  std::vector<bool> is_last(end);
  std::vector<BlockId> order;
  // The second pass lets each endless loop end at its last block.
  for (const bool only_exits : {true, false}) {
    for (BlockId id = end; id-- > 0;) {
      if (seen[id] || (only_exits && kernel.blocks[id].successor_count() > 0)) continue;
      is_last[id] = true;
      append_post_order(id, backward, seen, order);
    }
  }
  WHYHANG_ASSERT(order.size() == kernel.blocks.size());
  order.push_back(end);
  std::ranges::reverse(order);
  std::vector<BlockId> number(end + 1);
  for (BlockId index = 0; index <= end; ++index) number[order[index]] = index;
  BlockLists sources(end + 1);
  for (BlockId id = 0; id < end; ++id) {
    if (is_last[id]) sources[number[id]].push_back(0);
    for (const BlockId next : successors_of(kernel.blocks[id])) sources[number[id]].push_back(number[next]);
  }
  const auto parent = dominators_in_order(end + 1, [&](BlockId node) -> const auto& { return sources[node]; });
  std::vector<BlockId> result(end);
  for (BlockId id = 0; id < end; ++id) result[id] = order[parent[number[id]]];
  return result;
}

}  // namespace

void order_blocks(Kernel& kernel) {
  turn_traps_into_requirements(kernel);
  std::vector<BlockId> order = post_order_of(kernel);
  std::ranges::reverse(order);
  std::vector<BlockId> number(kernel.blocks.size());
  std::vector<Block> ordered;
  ordered.reserve(order.size());
  for (const BlockId id : order) {
    number[id] = static_cast<BlockId>(ordered.size());
    ordered.push_back(std::move(kernel.blocks[id]));
  }
  for (BlockId id = 0; id < ordered.size(); ++id) {
    for (std::size_t side = 0; side < ordered[id].successor_count(); ++side) {
      BlockId& next = ordered[id].next[side];
      next = number[next];
      ordered[next].predecessors.push_back(id);
    }
  }
  kernel.blocks = std::move(ordered);
}

std::vector<BlockId> find_dominators(const Kernel& kernel) {
  return dominators_in_order(kernel.blocks.size(),
                             [&](BlockId block) -> const auto& { return kernel.blocks[block].predecessors; });
}

Control::Control(const Kernel& kernel) : rejoin(find_post_dominators(kernel)), deciders(kernel.blocks.size()) {
  const std::size_t end = kernel.blocks.size();
  for (BlockId id = 0; id < end; ++id) {
    if (kernel.blocks[id].ending != Ending::branch) continue;
    for (BlockId block : kernel.blocks[id].next) {
      for (; block != rejoin[id] && block != end; block = rejoin[block]) deciders[block].push_back(id);
    }
  }
}

std::vector<bool> Control::deciders_of(std::vector<BlockId> blocks) const {
  std::vector<bool> decides(deciders.size());
  while (!blocks.empty()) {
    const BlockId block = blocks.back();
    blocks.pop_back();
    for (const BlockId decider : deciders[block]) {
      if (!decides[decider]) blocks.push_back(decider);
      decides[decider] = true;
    }
  }
  return decides;
}

}  // namespace whyhang::barrier
