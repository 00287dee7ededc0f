#include "analyzer/barrier/ir/prepare.h"

#include <map>
#include <numeric>
#include <optional>

#include "analyzer/barrier/ir/arithmetic.h"
#include "analyzer/barrier/ir/flow.h"

namespace whyhang::barrier {
namespace {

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

}  // namespace

void prepare(Kernel& kernel) {
  order_blocks(kernel);
  const std::vector<BlockId> dominators = find_dominators(kernel);
  int round = 0;
  do {
    convert_to_ssa(kernel, dominators);
    Folder(kernel).run();
  } while (round++ < kMaxPromotionRounds && promote_variables(kernel));
}

}  // namespace whyhang::barrier
