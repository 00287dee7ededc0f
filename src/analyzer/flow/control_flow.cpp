// A loop is a block and all that leads back to it without passing it, provided that the entry is not among those. A
// branch is what the entry no longer reaches once one outcome of a test is cut. Neither depends on the order in which a
// version of Python lays out its blocks.
#include "analyzer/flow/control_flow.h"

#include <algorithm>
#include <set>

namespace whyhang {
namespace {

std::ptrdiff_t count_blocks(const ControlFlow::Blocks& blocks) {
  return std::count(blocks.begin(), blocks.end(), true);
}

}  // namespace

ControlFlow::ControlFlow(const Jumps& jumps) {
  using trace::JumpKind;
  const auto has_target = [](const Jump& jump) {
    return jump.kind != JumpKind::returns && jump.kind != JumpKind::raises;
  };
  std::set<std::uint32_t> starts{0};
  for (const Jump& jump : jumps) {
    starts.insert(jump.end);
    if (has_target(jump)) starts.insert(jump.target);
    if (jump.kind == JumpKind::handler) starts.insert(jump.offset);
  }
  starts_.assign(starts.begin(), starts.end());
  blocks_.resize(starts_.size());
  for (NodeId block = 0; block + 1 < blocks_.size(); ++block) blocks_[block].next = {block + 1};
  for (const Jump& jump : jumps) {
    const NodeId source = block_at(jump.offset);
    if (jump.kind == JumpKind::handler) {
      for (NodeId block = source; block < block_at(jump.end); ++block)
        blocks_[block].handlers.push_back(block_at(jump.target));
      blocks_[block_at(jump.target)].handler_line = jump.line;
      continue;
    }
    if (jump.kind == JumpKind::conditional) {
      tests_[jump.line].push_back(source);
      blocks_[source].test_line = jump.line;
    } else {
      blocks_[source].next.clear();
    }
    if (has_target(jump)) blocks_[source].next.push_back(block_at(jump.target));
    blocks_[source].returns = jump.kind == JumpKind::returns;
    blocks_[source].yields = jump.kind == JumpKind::yields;
  }
  const Blocks reached = reach_from_entry([](NodeId, NodeId) { return false; });
  for (NodeId block = 0; block < blocks_.size(); ++block) {
    if (!reached[block]) continue;
    for (const auto* targets : {&blocks_[block].next, &blocks_[block].handlers}) {
      for (const NodeId target : *targets) blocks_[target].previous.push_back(block);
    }
  }
  find_loops();
}

NodeId ControlFlow::block_at(std::uint32_t offset) const {
  return std::ranges::upper_bound(starts_, offset) - starts_.begin() - 1;
}

void ControlFlow::find_loops() {
  for (NodeId header = 0; header < blocks_.size(); ++header) {
    if (blocks_[header].previous.size() < (header == 0 ? 1 : 2)) continue;
    const Blocks without_header = reach_from_entry([&](NodeId source, NodeId) { return source == header; });
    Blocks body(blocks_.size());
    body[header] = true;
    std::vector<NodeId> open;
    for (const NodeId source : blocks_[header].previous) {
      if (source == header || !without_header[source]) open.push_back(source);
    }
    if (open.empty()) continue;
    while (!open.empty()) {
      const NodeId block = open.back();
      open.pop_back();
      if (body[block]) continue;
      body[block] = true;
      open.insert(open.end(), blocks_[block].previous.begin(), blocks_[block].previous.end());
    }
    loops_.push_back(body);
    bodies_[header] = std::move(body);
  }
  std::ranges::stable_sort(loops_, {}, count_blocks);
}

template <typename IsCut>
ControlFlow::Blocks ControlFlow::reach_from_entry(const IsCut& is_cut) const {
  Blocks reached(blocks_.size());
  reached[0] = true;
  for (std::vector<NodeId> open{0}; !open.empty();) {
    const NodeId source = open.back();
    open.pop_back();
    for (const auto* targets : {&blocks_[source].next, &blocks_[source].handlers}) {
      for (const NodeId target : *targets) {
        if (reached[target] || is_cut(source, target)) continue;
        reached[target] = true;
        open.push_back(target);
      }
    }
  }
  return reached;
}

unsigned ControlFlow::count_loops_left(NodeId source, NodeId target) const {
  return std::ranges::count_if(loops_, [&](const Blocks& body) { return body[source] && !body[target]; });
}

bool ControlFlow::can_go_on_from(NodeId start) const {
  Blocks seen(blocks_.size());
  for (std::vector<NodeId> open{start}; !open.empty();) {
    const NodeId block = open.back();
    open.pop_back();
    if (seen[block]) continue;
    seen[block] = true;
    const std::vector<NodeId>& next = blocks_[block].next;
    if (blocks_[block].returns || std::ranges::any_of(next, [&](NodeId target) { return target <= block; }))
      return true;
    open.insert(open.end(), next.begin(), next.end());
  }
  return false;
}

bool ControlFlow::ends_a_loop(NodeId test) const {
  const auto loop = std::ranges::find_if(loops_, [&](const Blocks& body) { return body[test]; });
  return loop != loops_.end() &&
         std::ranges::any_of(blocks_[test].next, [&](NodeId target) { return !(*loop)[target]; });
}

std::vector<ControlFlow::Blocks> ControlFlow::loops_around(std::uint32_t offset) const {
  std::vector<Blocks> loops;
  std::ranges::copy_if(loops_, std::back_inserter(loops), [&](const Blocks& body) { return holds(body, offset); });
  return loops;
}

// `a or b` has two tests that lead to one block, so those of a line are cut together.
std::vector<ControlFlow::Branch> ControlFlow::branches_around(std::uint32_t offset) const {
  std::vector<Branch> branches;
  for (const auto& [line, tests_of_line] : tests_) {
    const std::vector<NodeId>& tests = tests_of_line;
    if (std::ranges::any_of(tests, [&](NodeId test) { return ends_a_loop(test); })) continue;
    std::set<NodeId> outcomes;
    for (const NodeId test : tests) outcomes.insert(blocks_[test].next.begin(), blocks_[test].next.end());
    std::erase_if(outcomes,
                  [&](NodeId outcome) { return std::ranges::count(tests, outcome) != 0 || !can_go_on_from(outcome); });
    for (const NodeId outcome : outcomes.size() > 1 ? outcomes : std::set<NodeId>{}) {
      Blocks blocks = reach_from_entry(
          [&](NodeId source, NodeId target) { return target == outcome && std::ranges::count(tests, source) != 0; });
      blocks.flip();
      if (!holds(blocks, offset)) continue;
      branches.push_back({line, std::move(blocks)});
      break;
    }
  }
  std::ranges::stable_sort(branches, {}, [](const Branch& branch) { return count_blocks(branch.blocks); });
  return branches;
}

}  // namespace whyhang
