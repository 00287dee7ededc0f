// Cytron et al.: a variable needs a phi wherever the dominance of one of its assignments ends, and a walk down the
// dominator tree then knows which assignment reaches each use. Most registers are assigned once, before every use, and
// are left alone.

#include "analyzer/barrier/ir/prepare.h"

#include <algorithm>
#include <limits>

#include "analyzer/barrier/ir/flow.h"

namespace whyhang::barrier {
namespace {

constexpr BlockId kNoBlock = std::numeric_limits<BlockId>::max();
constexpr std::size_t kMaxPhiInputs = 8'000'000;

class SsaConverter {
 public:
  SsaConverter(Kernel& kernel, const std::vector<BlockId>& dominators)
      : kernel_(kernel),
        dominators_(dominators),
        is_variable_(kernel.registers.size()),
        crosses_blocks_(kernel.registers.size()),
        phi_variables_(kernel.blocks.size()) {}

  void run() {
    number_tree();
    find_variables();
    place_phis();
    rename();
  }

 private:
  // Numbers the dominator tree in pre-order, so that each subtree is a range.
  void number_tree() {
    const std::size_t count = kernel_.blocks.size();
    subtree_size_.assign(count, 1);
    for (std::size_t block = count; block-- > 1;) subtree_size_[dominators_[block]] += subtree_size_[block];
    number_.assign(count, 0);
    std::vector<std::uint32_t> next_free(count, 1);
    for (BlockId block = 1; block < count; ++block) {
      number_[block] = next_free[dominators_[block]];
      next_free[dominators_[block]] += subtree_size_[block];
      next_free[block] = number_[block] + 1;
    }
  }

  bool dominates(BlockId upper, BlockId lower) const { return number_[lower] - number_[upper] < subtree_size_[upper]; }

  void find_variables() {
    std::vector<BlockId> assigned_in(kernel_.registers.size(), kNoBlock);
    std::vector<bool> is_used_early(kernel_.registers.size());
    for (BlockId id = 0; id < kernel_.blocks.size(); ++id) {
      const auto use = [&](Reg reg) {
        if (assigned_in[reg] == id) return;
        crosses_blocks_[reg] = true;
        if (assigned_in[reg] == kNoBlock || !dominates(assigned_in[reg], id)) is_used_early[reg] = true;
      };
      for (const Instruction& instruction : kernel_.blocks[id].code) {
        for (const Reg input : instruction.inputs) use(input);
        if (instruction.result == kUndefined) continue;
        if (assigned_in[instruction.result] != kNoBlock) is_variable_[instruction.result] = true;
        assigned_in[instruction.result] = id;
      }
      use(kernel_.blocks[id].condition);
    }
    for (Reg reg = 1; reg < assigned_in.size(); ++reg) {
      if (is_used_early[reg] && assigned_in[reg] != kNoBlock) is_variable_[reg] = true;
    }
  }

  BlockLists find_frontiers() const {
    BlockLists frontiers(kernel_.blocks.size());
    for (BlockId id = 0; id < kernel_.blocks.size(); ++id) {
      for (BlockId above : kernel_.blocks[id].predecessors) {
        for (; above != dominators_[id]; above = dominators_[above]) {
          if (!frontiers[above].empty() && frontiers[above].back() == id) break;
          frontiers[above].push_back(id);
        }
      }
    }
    return frontiers;
  }

  void place_phis() {
    std::vector<std::pair<Reg, BlockId>> assignments;
    for (BlockId id = 0; id < kernel_.blocks.size(); ++id) {
      for (const Instruction& instruction : kernel_.blocks[id].code) {
        const Reg result = instruction.result;
        if (is_variable_[result] && crosses_blocks_[result]) assignments.emplace_back(result, id);
      }
    }
    std::ranges::sort(assignments);
    const BlockLists frontiers = find_frontiers();
    std::size_t inputs = 0;
    std::vector<BlockId> pending;
    for (const auto& [variable, first] : assignments) {
      for (pending = {first}; !pending.empty();) {
        const BlockId block = pending.back();
        pending.pop_back();
        for (const BlockId join : frontiers[block]) {
          if (!phi_variables_[join].empty() && phi_variables_[join].back() == variable) continue;
          Block& target = kernel_.blocks[join];
          inputs += target.predecessors.size();
          if (inputs > kMaxPhiInputs) throw Unsupported("its control flow is too tangled");
          phi_variables_[join].push_back(variable);
          target.phis.push_back({variable, std::vector<Reg>(target.predecessors.size())});
          pending.push_back(join);
        }
      }
    }
  }

  void define(Reg& result) {
    if (!is_variable_[result]) return;
    shadowed_.emplace_back(result, latest_[result]);
    result = latest_[result] = static_cast<Reg>(kernel_.registers.size());
    kernel_.registers.emplace_back();
  }

  void rename_block(BlockId id) {
    Block& block = kernel_.blocks[id];
    const auto use = [&](Reg& reg) { reg = is_variable_[reg] ? latest_[reg] : reg; };
    for (std::size_t index = block.phis.size() - phi_variables_[id].size(); index < block.phis.size(); ++index) {
      define(block.phis[index].result);
    }
    for (Instruction& instruction : block.code) {
      for (Reg& input : instruction.inputs) use(input);
      define(instruction.result);
    }
    use(block.condition);
    for (std::size_t side = 0; side < block.successor_count(); ++side) {
      Block& next = kernel_.blocks[block.next[side]];
      const std::vector<Reg>& variables = phi_variables_[block.next[side]];
      const auto edge = std::ranges::lower_bound(next.predecessors, id) - next.predecessors.begin();
      std::size_t index = next.phis.size() - variables.size();
      for (const Reg variable : variables) next.phis[index++].inputs[edge] = latest_[variable];
    }
  }

  void rename() {
    latest_.assign(is_variable_.size(), kUndefined);
    std::vector<BlockId> pre_order(kernel_.blocks.size());
    for (BlockId id = 0; id < pre_order.size(); ++id) pre_order[number_[id]] = id;
    std::vector<std::pair<BlockId, std::size_t>> open;  // with the size of `shadowed_` on entry
    for (const BlockId id : pre_order) {
      for (; !open.empty() && !dominates(open.back().first, id); open.pop_back()) {
        for (; shadowed_.size() > open.back().second; shadowed_.pop_back()) {
          latest_[shadowed_.back().first] = shadowed_.back().second;
        }
      }
      open.emplace_back(id, shadowed_.size());
      rename_block(id);
    }
  }

  Kernel& kernel_;
  const std::vector<BlockId>& dominators_;
  std::vector<std::uint32_t> number_;
  std::vector<std::uint32_t> subtree_size_;
  std::vector<bool> is_variable_;
  std::vector<bool> crosses_blocks_;
  std::vector<std::vector<Reg>> phi_variables_;  // of the phis added to each block
  std::vector<Reg> latest_;
  std::vector<std::pair<Reg, Reg>> shadowed_;
};

}  // namespace

void convert_to_ssa(Kernel& kernel, const std::vector<BlockId>& dominators) { SsaConverter(kernel, dominators).run(); }

}  // namespace whyhang::barrier
