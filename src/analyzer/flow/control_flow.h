// The loops and conditions of one Python code object, from its recorded jumps. Places in it are instruction offsets.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "analyzer/match/graph.h"
#include "analyzer/model/site.h"

namespace whyhang {

class ControlFlow {
 public:
  using Blocks = std::vector<bool>;  // a flag for each basic block

  // All that only one outcome of a line's tests leads to.
  struct Branch {
    std::uint32_t line;
    Blocks blocks;
  };

  struct Block {
    std::vector<NodeId> next;
    std::vector<NodeId> handlers;
    std::vector<NodeId> previous;  // by either of those
    bool returns = false;
    bool yields = false;
    std::uint32_t test_line = 0;     // if it ends in a conditional jump
    std::uint32_t handler_line = 0;  // if an exception leads to it
  };

  explicit ControlFlow(const Jumps& jumps);

  const std::vector<Block>& blocks() const { return blocks_; }
  NodeId block_at(std::uint32_t offset) const;
  // To a return, or round a loop.
  bool can_go_on_from(NodeId start) const;
  unsigned count_loops_left(NodeId source, NodeId target) const;
  bool is_loop_header(NodeId block) const { return bodies_.contains(block); }
  bool is_back_edge(NodeId source, NodeId target) const { return is_loop_header(target) && bodies_.at(target)[source]; }

  bool holds(const Blocks& blocks, std::uint32_t offset) const { return blocks[block_at(offset)]; }
  // From the innermost. What can only leave a loop, such as a call before a `break`, is outside it.
  std::vector<Blocks> loops_around(std::uint32_t offset) const;
  // From the innermost, and without the tests that end a loop or whose other outcome can only raise.
  std::vector<Branch> branches_around(std::uint32_t offset) const;

 private:
  void find_loops();
  template <typename IsCut>
  Blocks reach_from_entry(const IsCut& is_cut) const;
  bool ends_a_loop(NodeId test) const;

  std::vector<std::uint32_t> starts_;
  std::vector<Block> blocks_;
  std::map<std::uint32_t, std::vector<NodeId>> tests_;  // the blocks that end in a conditional jump, by line
  std::vector<Blocks> loops_;                           // from the smallest
  std::map<NodeId, Blocks> bodies_;                     // the same, by their first block
};

}  // namespace whyhang
