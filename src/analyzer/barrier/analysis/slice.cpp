// Aggressive dead-code elimination, with the syncs as the only effects. An instruction is needed if a needed one uses
// its result or may read what it stores; a branch is, if something needed is control-dependent on it. Every other
// branch becomes a jump to where its sides rejoin, so a kernel's arithmetic and its inner loops mostly vanish.
#include "analyzer/barrier/analysis/slice.h"

#include <algorithm>
#include <utility>

#include "analyzer/barrier/ir/arithmetic.h"

namespace whyhang::barrier {
namespace {

constexpr std::uint64_t kLargestInterestingConstant = 16'384;

class Needs {
 public:
  Needs(const Kernel& kernel, const Control& control, const Aliases& aliases,
        const std::vector<Definition>& definitions)
      : values(kernel.registers.size()),
        branches(kernel.blocks.size()),
        syncs(kernel.syncs.size()),
        kernel_(kernel),
        control_(control),
        aliases_(aliases),
        definitions_(definitions),
        blocks_(kernel.blocks.size()) {}

  void add_value(Reg reg) {
    if (values[reg]) return;
    values[reg] = true;
    pending_values_.push_back(reg);
  }

  void add_block(BlockId id) {
    if (blocks_[id]) return;
    blocks_[id] = true;
    pending_blocks_.push_back(id);
  }

  // What it exchanges is needed only if its result is.
  void add_sync(const Instruction& instruction, BlockId block) {
    syncs[instruction.detail] = true;
    add_block(block);
    add_value(instruction.inputs[kSyncMaskOrId]);
    add_value(instruction.inputs[kSyncCount]);
    if (!kernel_.syncs[instruction.detail].is_per_thread()) return;
    add_value(instruction.inputs[kSyncValue]);
    add_value(instruction.inputs[kSyncBytes]);
  }

  void close() {
    for (Regions handled = 0;; handled = memory) {
      drain();
      if (memory == handled) return;
      for (const Block& block : kernel_.blocks) {
        for (const Instruction& instruction : block.code) {
          if ((aliases_.written_by(instruction) & memory) != 0) add_value(instruction.result);
        }
      }
    }
  }

  std::vector<bool> values;  // a store has a result too, which stands for it
  std::vector<bool> branches;
  std::vector<bool> syncs;
  Regions memory = 0;

 private:
  void add_branch(BlockId id) {
    branches[id] = true;
    add_block(id);
    add_value(kernel_.blocks[id].condition);
  }

  void add_definition(const Definition& definition) {
    if (const Instruction* instruction = definition.instruction) {
      add_block(definition.block);
      for (const Reg input : instruction->inputs) add_value(input);
      if (instruction->op == Op::sync) syncs[instruction->detail] = true;
      memory |= aliases_.read_by(*instruction);
    } else if (definition.phi != nullptr) {
      add_block(definition.block);
      for (const Reg input : definition.phi->inputs) add_value(input);
      for (const BlockId predecessor : kernel_.blocks[definition.block].predecessors) add_branch(predecessor);
    }
  }

  void drain() {
    while (!pending_values_.empty() || !pending_blocks_.empty()) {
      for (const Reg reg : std::exchange(pending_values_, {})) add_definition(definitions_[reg]);
      for (const BlockId block : std::exchange(pending_blocks_, {})) {
        for (const BlockId decider : control_.deciders[block]) add_branch(decider);
      }
    }
  }

  const Kernel& kernel_;
  const Control& control_;
  const Aliases& aliases_;
  const std::vector<Definition>& definitions_;
  std::vector<bool> blocks_;
  std::vector<Reg> pending_values_;
  std::vector<BlockId> pending_blocks_;
};

void copy_needed_code(Slice& slice, const Needs& needs) {
  const Kernel& kernel = slice.kernel;
  std::vector<Reg> number(kernel.registers.size());
  slice.registers.resize(1);
  for (Reg reg = 1; reg < number.size(); ++reg) {
    if (!needs.values[reg]) continue;
    number[reg] = static_cast<Reg>(slice.registers.size());
    slice.registers.push_back(kernel.registers[reg]);
  }
  const auto renumber = [&](Reg& reg) { reg = number[reg]; };
  slice.blocks.resize(kernel.blocks.size());
  for (BlockId id = 0; id < kernel.blocks.size(); ++id) {
    const Block& whole = kernel.blocks[id];
    Block& block = slice.blocks[id];
    for (const Phi& phi : whole.phis) {
      if (!needs.values[phi.result]) continue;
      block.phis.push_back({number[phi.result], phi.inputs});
      std::ranges::for_each(block.phis.back().inputs, renumber);
    }
    if (!block.phis.empty()) block.predecessors = whole.predecessors;
    for (Instruction instruction : whole.code) {
      const bool is_needed = instruction.op == Op::sync      ? needs.syncs[instruction.detail]
                             : instruction.op == Op::require ? needs.values[instruction.inputs[0]]
                                                             : needs.values[instruction.result];
      if (!is_needed) continue;
      renumber(instruction.result);
      std::ranges::for_each(instruction.inputs, renumber);
      block.code.push_back(instruction);
    }
    block.ending = whole.ending;
    block.next = whole.next;
    block.condition = number[whole.condition];
    if (whole.ending == Ending::branch && !needs.branches[id]) {
      block.next[0] = slice.control.rejoin[id];
      block.ending = block.next[0] == kernel.blocks.size() ? Ending::leave : Ending::jump;
    }
  }
}

void take_note_of(Slice& slice, const Instruction& instruction) {
  const auto constant = [&](std::size_t index) { return slice.registers[instruction.inputs[index]].value; };
  if (instruction.op == Op::special) {
    const auto special = static_cast<Special>(instruction.detail);
    if (special == Special::thread_id) slice.reads_thread_id.at(constant(0)) = true;
    if (special == Special::block_id) slice.reads_block_id.at(constant(0)) = true;
  } else if (instruction.op == Op::compare_signed || instruction.op == Op::compare_unsigned) {
    const std::uint64_t limit = low_bits(constant(1), instruction.width);
    if (limit > 1 && limit <= kLargestInterestingConstant) slice.compared_constants.push_back(limit);
  } else if (instruction.op == Op::sync) {
    const Sync& sync = slice.kernel.syncs[instruction.detail];
    slice.has_cluster_barrier |= sync.scope == Scope::cluster;
    (sync.kind == Sync::Kind::spin ? slice.has_spin_on_other_blocks : slice.has_grid_sync) |= sync.scope == Scope::grid;
    if (sync.kind != Sync::Kind::barrier) return;
    slice.largest_barrier_count =
        std::max(slice.largest_barrier_count, static_cast<std::uint32_t>(constant(kSyncCount)));
  }
}

void summarise(Slice& slice, const Uniformity& uniformity) {
  const Kernel& kernel = slice.kernel;
  std::vector<BlockId> with_barrier;
  std::vector<BlockId> with_sync;
  slice.block_of_sync.resize(kernel.syncs.size());
  for (BlockId id = 0; id < slice.blocks.size(); ++id) {
    for (const Instruction& instruction : slice.blocks[id].code) {
      take_note_of(slice, instruction);
      if (instruction.op != Op::sync) continue;
      slice.block_of_sync[instruction.detail] = id;
      (kernel.syncs[instruction.detail].scope == Scope::warp ? with_sync : with_barrier).push_back(id);
    }
  }
  const std::vector<bool> decides_barrier = slice.control.deciders_of(with_barrier);
  const std::vector<bool> decides_sync = slice.control.deciders_of(with_sync);
  for (BlockId id = 0; id < slice.blocks.size(); ++id) {
    slice.stakes.push_back(decides_barrier[id] ? Stake::barrier : decides_sync[id] ? Stake::warp_sync : Stake::values);
    slice.branch_scopes.push_back(uniformity.of_register[kernel.blocks[id].condition]);
    slice.has_warp_roles |= decides_barrier[id] && slice.branch_scopes[id] == Scope::warp;
  }
}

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

// Lets values that never leave their block take turns in a few registers. The code is no longer SSA, but a replay keeps
// a copy of the registers for each thread, and runs much faster when those fit in the processor's cache.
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

}  // namespace

Slice::Slice(const Kernel& whole, const Control& flow, const Aliases& aliases, const Uniformity& uniformity,
             const std::vector<Candidate>& candidates)
    : kernel(whole), control(flow) {
  std::vector<bool> is_candidate(kernel.syncs.size());
  for (const Candidate& candidate : candidates) {
    is_candidate[candidate.sync] = true;
    has_barrier_candidate |= kernel.syncs[candidate.sync].scope != Scope::warp;
  }
  for (const Block& block : kernel.blocks) {
    may_depend_on_order |= std::ranges::any_of(block.code, [&](const Instruction& instruction) {
      if (instruction.op != Op::sync) return false;
      const Sync::Kind kind = kernel.syncs[instruction.detail].kind;
      return kind == Sync::Kind::mbarrier_test ||
             (kind == Sync::Kind::barrier && instruction.inputs[kSyncCount] != kUndefined);
    });
  }
  const std::vector<Definition> definitions = find_definitions(kernel);
  Needs needs(kernel, control, aliases, definitions);
  for (BlockId id = 0; id < kernel.blocks.size(); ++id) {
    for (const Instruction& instruction : kernel.blocks[id].code) {
      if (instruction.op == Op::sync) {
        const Sync& sync = kernel.syncs[instruction.detail];
        const bool orders_memory = sync.kind == Sync::Kind::warpgroup
                                       ? may_depend_on_order
                                       : sync.scope != Scope::warp || sync.exchange == Exchange::none;
        if (orders_memory || is_candidate[instruction.detail]) needs.add_sync(instruction, id);
      } else if (instruction.op == Op::require && !uniformity.from_data[instruction.inputs[0]]) {
        // Assertions about the launch tell the search which launches are not meant.
        needs.add_block(id);
        needs.add_value(instruction.inputs[0]);
      }
    }
  }
  needs.close();
  WHYHANG_ASSERT(std::ranges::all_of(candidates, [&](const Candidate& one) { return needs.syncs[one.sync]; }));
  inputs = find_inputs(kernel, aliases, needs.values, definitions);
  copy_needed_code(*this, needs);
  summarise(*this, uniformity);
  share_registers(blocks, registers);
  reads_what_other_blocks_write = has_grid_sync && (needs.memory & aliases.ever_written() & kGlobalRegions) != 0;
}

}  // namespace whyhang::barrier
