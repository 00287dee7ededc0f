// A loop spins if it ends on a value that it reads again and again from one place, and does not change that value
// itself. So the read is volatile, or an atomic that swaps or adds nothing, and its operands are the same on each trip.
// A loop that retries a compare-and-swap with the value that it last saw waits for nobody, and is not one.

#include "analyzer/barrier/analysis/spins.h"

#include <algorithm>
#include <map>
#include <set>

#include "analyzer/barrier/analysis/definitions.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kMaxValuesInCondition = 64;

bool may_poll(const Kernel& kernel, const Instruction& instruction) {
  if (instruction.op == Op::load) return (instruction.detail & kVolatileLoad) != 0;
  if (instruction.op != Op::atomic) return false;
  const Register& operand = kernel.registers[instruction.inputs[1]];
  const auto combine = static_cast<Op>(instruction.detail);
  return combine == Op::select || combine == Op::copy || (operand.is_constant && operand.value == 0);
}

class SpinFinder {
 public:
  SpinFinder(const Kernel& kernel, const Control& control)
      : kernel_(kernel), control_(control), definitions_(find_definitions(kernel)) {}

  // The reads that the branch at the end of this block waits on.
  std::vector<Reg> polls_of(BlockId exit) const {
    std::vector<Reg> polls;
    walk_back(exit, {kernel_.blocks[exit].condition}, [&](Reg reg, const Definition& definition) {
      const Instruction* instruction = definition.instruction;
      if (instruction == nullptr || (instruction->op != Op::load && instruction->op != Op::atomic)) return true;
      if (!may_poll(kernel_, *instruction) || !has_steady_operands(exit, *instruction)) return false;
      // Shared memory that a block reads between its barriers is written between them too.
      if (instruction->space != Space::shared || !has_barrier(exit)) polls.push_back(reg);
      return false;
    });
    return polls;
  }

 private:
  bool is_in_loop(BlockId exit, BlockId block) const {
    const auto is_repeated = [&](BlockId id) { return std::ranges::count(control_.deciders[id], exit) > 0; };
    return is_repeated(block) || std::ranges::any_of(control_.deciders[block], is_repeated);
  }

  bool has_barrier(BlockId exit) const {
    const auto is_barrier = [&](const Instruction& instruction) {
      return instruction.op == Op::sync && kernel_.syncs[instruction.detail].scope != Scope::warp;
    };
    for (BlockId id = 0; id < kernel_.blocks.size(); ++id) {
      if (is_in_loop(exit, id) && std::ranges::any_of(kernel_.blocks[id].code, is_barrier)) return true;
    }
    return false;
  }

  // Visits the values within the loop that these depend on, as far as `visit` returns true.
  template <typename Visit>
  void walk_back(BlockId exit, std::vector<Reg> pending, const Visit& visit) const {
    for (std::set<Reg> seen; !pending.empty() && seen.size() < kMaxValuesInCondition;) {
      const Reg reg = pending.back();
      pending.pop_back();
      const auto& [block, instruction, phi] = definitions_[reg];
      if ((instruction == nullptr && phi == nullptr) || !is_in_loop(exit, block)) continue;
      if (!seen.insert(reg).second || !visit(reg, definitions_[reg])) continue;
      if (phi != nullptr) pending.insert(pending.end(), phi->inputs.begin(), phi->inputs.end());
      if (instruction != nullptr) pending.insert(pending.end(), instruction->inputs.begin(), instruction->inputs.end());
    }
  }

  bool has_steady_operands(BlockId exit, const Instruction& read) const {
    bool is_steady = true;
    walk_back(exit, {read.inputs[1], read.inputs[2]}, [&](Reg, const Definition& definition) {
      const Instruction* step = definition.instruction;
      is_steady &= step == nullptr || step->op != Op::load || step->space == Space::parameter;
      return is_steady;
    });
    walk_back(exit, {read.inputs[0], read.inputs[1], read.inputs[2]}, [&](Reg, const Definition& definition) {
      is_steady &= definition.instruction != nullptr && definition.instruction->op != Op::atomic &&
                   !may_poll(kernel_, *definition.instruction);
      return is_steady;
    });
    return is_steady;
  }

  const Kernel& kernel_;
  const Control& control_;
  std::vector<Definition> definitions_;
};

}  // namespace

void recognise_spins(Kernel& kernel, const Control& control, const Aliases& aliases) {
  if (kernel.language != Language::cuda) return;
  const SpinFinder finder(kernel, control);
  std::map<Reg, PlaceId> polls;
  for (BlockId id = 0; id < kernel.blocks.size(); ++id) {
    if (std::ranges::count(control.deciders[id], id) == 0) continue;
    for (const Reg poll : finder.polls_of(id)) polls.try_emplace(poll, kernel.blocks[id].place);
  }
  // A grid sync is checked as one barrier, and what its blocks write to each other is not followed.
  if (polls.empty() || (aliases.ever_written() & kGridWorkspace) != 0) return;
  for (Block& block : kernel.blocks) {
    for (std::size_t index = 0; index < block.code.size(); ++index) {
      const Instruction read = block.code[index];
      const auto poll = polls.find(read.result);
      if (poll == polls.end()) continue;
      const bool is_shared = (aliases.read_by(read) & kGlobalRegions) == 0;
      block.code.insert(block.code.begin() + static_cast<std::ptrdiff_t>(++index),
                        {.op = Op::sync,
                         .detail = static_cast<SyncId>(kernel.syncs.size()),
                         .inputs = {read.result, kUndefined, read.inputs[0]}});
      kernel.syncs.push_back({.scope = is_shared ? Scope::block : Scope::grid,
                              .name = "spin loop",
                              .aligned = false,
                              .place = poll->second,
                              .kind = Sync::Kind::spin});
    }
  }
}

}  // namespace whyhang::barrier
