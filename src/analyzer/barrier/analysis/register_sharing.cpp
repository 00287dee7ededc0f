#include "analyzer/barrier/analysis/slice.h"

#include <algorithm>

namespace whyhang::barrier {
namespace {

struct Lifetime {
  const Block* block = nullptr;           // that defines it by an instruction
  const Instruction* last_use = nullptr;  // null if that is the block's branch, or if there is none
  bool leaves_block = false;
};

std::vector<Lifetime> find_lifetimes(const std::vector<Block>& blocks, std::size_t count) {
  std::vector<Lifetime> lifetimes(count);
  lifetimes[kUndefined].leaves_block = true;
  for (const Block& block : blocks) {
    const auto use = [&](Reg reg, const Instruction* user) {
      lifetimes[reg].leaves_block |= lifetimes[reg].block != &block;
      lifetimes[reg].last_use = user;
    };
    for (const Phi& phi : block.phis) {
      lifetimes[phi.result].leaves_block = true;
      for (const Reg input : phi.inputs) lifetimes[input].leaves_block = true;
    }
    for (const Instruction& instruction : block.code) {
      for (const Reg input : instruction.inputs) use(input, &instruction);
      lifetimes[instruction.result].block = &block;
    }
    use(block.condition, nullptr);
  }
  return lifetimes;
}

}  // namespace

void share_registers(std::vector<Block>& blocks, std::vector<Register>& registers) {
  const std::vector<Lifetime> lifetimes = find_lifetimes(blocks, registers.size());
  std::vector<Reg> number(registers.size());
  std::vector<Register> kept;
  for (Reg reg = 0; reg < registers.size(); ++reg) {
    if (!lifetimes[reg].leaves_block) continue;
    number[reg] = static_cast<Reg>(kept.size());
    kept.push_back(registers[reg]);
  }
  const auto first_shared = static_cast<Reg>(kept.size());
  const auto renumber = [&](Reg& reg) { reg = number[reg]; };
  for (Block& block : blocks) {
    Reg next = first_shared;
    std::vector<Reg> vacant;
    const auto vacate = [&](Reg reg) {
      if (!lifetimes[reg].leaves_block && std::ranges::count(vacant, number[reg]) == 0) vacant.push_back(number[reg]);
    };
    for (Phi& phi : block.phis) {
      renumber(phi.result);
      std::ranges::for_each(phi.inputs, renumber);
    }
    for (Instruction& instruction : block.code) {
      const Reg result = instruction.result;
      if (!lifetimes[result].leaves_block) {
        if (vacant.empty()) vacant.push_back(next++);
        number[result] = vacant.back();
        vacant.pop_back();
        if (lifetimes[result].last_use == nullptr && result != block.condition) vacate(result);
      }
      for (const Reg input : instruction.inputs) {
        if (lifetimes[input].last_use == &instruction) vacate(input);
      }
      renumber(instruction.result);
      std::ranges::for_each(instruction.inputs, renumber);
    }
    renumber(block.condition);
    kept.resize(std::max<std::size_t>(kept.size(), next));
  }
  registers = std::move(kept);
}

}  // namespace whyhang::barrier
