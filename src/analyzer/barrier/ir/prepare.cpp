#include "analyzer/barrier/ir/prepare.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <optional>

#include "analyzer/barrier/ir/arithmetic.h"
#include "analyzer/barrier/ir/flow.h"

namespace whyhang::barrier {
namespace {

constexpr BlockId kNoBlock = std::numeric_limits<BlockId>::max();
constexpr std::size_t kMaxPhiInputs = 8'000'000;

// Gives each assignment a register of its own and adds the phis. It may be run again after more registers were added.
//
// Cytron et al.: a variable needs a phi wherever the dominance of one of its assignments ends, and a walk down the
// dominator tree then knows which assignment reaches each use. Most registers are assigned once, before every use, and
// are left alone.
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
      WHYHANG_ASSERT(dominators_[block] < block);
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
      WHYHANG_ASSERT(edge < std::ssize(next.predecessors) && next.predecessors[edge] == id);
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

// Unoptimised code keeps pointers to variables in other variables, and each round frees one level of them.
constexpr int kMaxPromotionRounds = 8;

class Folder {
 public:
  explicit Folder(Kernel& kernel) : kernel_(kernel), same_as_(kernel.registers.size()) {
    std::iota(same_as_.begin(), same_as_.end(), 0);
  }

  // Blocks come after their dominators, so one pass sees each value before its uses, except in the phis of loops.
  void run() {
    for (Block& block : kernel_.blocks) {
      std::erase_if(block.phis, [&](Phi& phi) { return fold(phi); });
      std::size_t kept = 0;
      for (Instruction& instruction : block.code) {
        if (!fold(instruction)) block.code[kept++] = instruction;
      }
      block.code.resize(kept);
      block.condition = same_as_[block.condition];
    }
    for (Block& block : kernel_.blocks) {
      for (Phi& phi : block.phis) {
        for (Reg& input : phi.inputs) input = same_as_[input];
      }
    }
  }

 private:
  const Register& at(Reg reg) const { return kernel_.registers[reg]; }
  bool is_number(Reg reg) const { return at(reg).is_constant && at(reg).object == kNoObject; }

  bool fold(const Phi& phi) {
    Reg only = kUndefined;
    for (const Reg input : phi.inputs) {
      const Reg value = same_as_[input];
      if (value == phi.result || value == kUndefined || value == only) continue;
      if (only != kUndefined || !at(value).is_constant) return false;
      only = value;
    }
    same_as_[phi.result] = only;
    return true;
  }

  std::optional<Register> value_of(const Instruction& instruction) const {
    const auto [a, b, c, unused] = instruction.inputs;
    const Op op = instruction.op;
    const auto is_zero = [&](Reg reg) { return is_number(reg) && low_bits(at(reg).value, instruction.width) == 0; };
    if ((op == Op::bit_and || op == Op::multiply) && (is_zero(a) || is_zero(b))) return Register{.is_constant = true};
    const auto is_settled = [&](Reg reg) { return reg == kUndefined || is_number(reg); };
    const bool moves_pointer = (op == Op::add || op == Op::zero_extend) && at(a).object != kNoObject;
    if (!(is_number(a) || moves_pointer) || !is_settled(b) || !is_settled(c)) return std::nullopt;
    return Register{true, at(a).object,
                    compute(op, instruction.width, instruction.detail, at(a).value, at(b).value, at(c).value)};
  }

  bool fold(Instruction& instruction) {
    for (Reg& input : instruction.inputs) input = same_as_[input];
    if (!is_computable(instruction.op)) return false;
    const auto [a, b, c, unused] = instruction.inputs;
    if (instruction.op == Op::copy) {
      same_as_[instruction.result] = a;
    } else if (instruction.op == Op::select) {
      if (!is_number(a)) return false;
      same_as_[instruction.result] = (at(a).value & 1U) != 0 ? b : c;
    } else if (const auto value = value_of(instruction)) {
      kernel_.registers[instruction.result] = *value;
    } else {
      return false;
    }
    return true;
  }

  Kernel& kernel_;
  std::vector<Reg> same_as_;
};

bool is_plain_access(const Instruction& instruction) {
  return instruction.op == Op::load || instruction.op == Op::store;
}

// The local objects that are only loaded and stored, at known offsets and in pieces that do not overlap.
std::vector<bool> find_promotable(const Kernel& kernel) {
  std::vector<bool> promotable(kernel.objects.size());
  for (ObjectId id = 1; id < promotable.size(); ++id) promotable[id] = kernel.objects[id].space == Space::local;
  std::map<std::pair<std::uint64_t, unsigned>, ObjectId> pieces;
  for (const Block& block : kernel.blocks) {
    for (const Phi& phi : block.phis) {
      for (const Reg input : phi.inputs) promotable[kernel.registers[input].object] = false;
    }
    for (const Instruction& instruction : block.code) {
      for (std::size_t index = 0; index < instruction.inputs.size(); ++index) {
        const Register& input = kernel.registers[instruction.inputs[index]];
        if (!promotable[input.object]) continue;
        if (index == 0 && is_plain_access(instruction)) {
          pieces[{input.value, instruction.width / 8}] = input.object;
        } else {
          promotable[input.object] = false;
        }
      }
    }
  }
  std::uint64_t end = 0;
  for (const auto& [piece, object] : pieces) {
    if (piece.first < end) promotable[object] = false;
    end = std::max(end, piece.first + piece.second);
  }
  return promotable;
}

bool promote_variables(Kernel& kernel) {
  const std::vector<bool> promotable = find_promotable(kernel);
  std::map<std::uint64_t, Reg> variables;
  for (Block& block : kernel.blocks) {
    for (Instruction& instruction : block.code) {
      const Register address = kernel.registers[instruction.inputs[0]];
      if (!is_plain_access(instruction) || !promotable[address.object]) continue;
      const auto [entry, is_new] = variables.try_emplace(address.value, static_cast<Reg>(kernel.registers.size()));
      if (is_new) kernel.registers.emplace_back();
      const Op read = instruction.width < 32 ? Op::zero_extend : Op::copy;
      instruction = instruction.op == Op::load
                        ? Instruction{read, instruction.width, Space::any, 0, instruction.result, {entry->second}}
                        : Instruction{.op = Op::copy, .result = entry->second, .inputs = {instruction.inputs[1]}};
    }
  }
  return !variables.empty();
}

void assert_ssa_form(const Kernel& kernel) {
  std::vector<bool> is_defined(kernel.registers.size());
  const auto is_first_definition = [&](Reg reg) {
    const bool is_first = !is_defined[reg] && !kernel.registers[reg].is_constant;
    is_defined[reg] = reg != kUndefined;
    return is_first;
  };
  for (const Block& block : kernel.blocks) {
    for (const Phi& phi : block.phis) {
      WHYHANG_ASSERT(phi.inputs.size() == block.predecessors.size());
      WHYHANG_ASSERT(is_first_definition(phi.result));
    }
    for (const Instruction& instruction : block.code) WHYHANG_ASSERT(is_first_definition(instruction.result));
  }
}

}  // namespace

void prepare(Kernel& kernel) {
  order_blocks(kernel);
  const std::vector<BlockId> dominators = find_dominators(kernel);
  int round = 0;
  do {
    SsaConverter(kernel, dominators).run();
    Folder(kernel).run();
  } while (round++ < kMaxPromotionRounds && promote_variables(kernel));
  assert_ssa_form(kernel);
}

}  // namespace whyhang::barrier
