// A result may point wherever one of its inputs does. Different pointer arguments are taken not to overlap.

#include "analyzer/barrier/analysis/aliases.h"

#include <algorithm>
#include <bit>

#include "analyzer/barrier/ir/flow.h"

namespace whyhang::barrier {
namespace {

Regions regions_of(Space space) {
  switch (space) {
    case Space::local: return kLocalRegions;
    case Space::shared: return kSharedRegions;
    case Space::parameter: return kParameterRegions;
    case Space::global: return kGlobalRegions;
    default: return kSharedRegions | kGlobalRegions;
  }
}

Regions one_of(Regions regions, std::uint64_t key) {
  return 1ULL << (std::countr_zero(regions) + (key % std::popcount(regions)));
}

bool grow(Regions& regions, Regions more) {
  const bool grows = (more & ~regions) != 0;
  regions |= more;
  return grows;
}

}  // namespace

Aliases::Aliases(const Kernel& kernel) : kernel_(kernel), targets_(kernel.registers.size()) {
  for (Reg reg = 0; reg < targets_.size(); ++reg) {
    if (kernel.registers[reg].object != kNoObject) targets_[reg] = of_object(kernel.registers[reg].object);
  }
  while (propagate()) {
  }
  for (const Block& block : kernel.blocks) {
    for (const Instruction& instruction : block.code) ever_written_ |= written_by(instruction);
  }
}

Regions Aliases::of_object(ObjectId object) const { return one_of(regions_of(kernel_.objects[object].space), object); }

Regions Aliases::behind(Reg address, Space space) const {
  const Regions known = targets_[address] & (space == Space::any ? ~0ULL : regions_of(space) | kGridWorkspace);
  return known != 0 ? known : regions_of(space);
}

Regions Aliases::read_by(const Instruction& instruction) const {
  if (instruction.op == Op::copy_memory) return behind(instruction.inputs[1], Space::any);
  const bool reads = instruction.op == Op::load || instruction.op == Op::atomic;
  return reads ? behind(instruction.inputs[0], instruction.space) : 0;
}

Regions Aliases::written_by(const Instruction& instruction) const {
  const bool writes = instruction.op == Op::store || instruction.op == Op::atomic || instruction.op == Op::copy_memory;
  return writes ? behind(instruction.inputs[0], instruction.space) : 0;
}

Regions Aliases::pointers_in(Regions regions) const {
  Regions pointers = 0;
  for (; regions != 0; regions &= regions - 1) pointers |= contents_[std::countr_zero(regions)];
  return pointers;
}

Regions Aliases::result_of(const Instruction& instruction) const {
  const auto [a, b, c, unused] = instruction.inputs;
  switch (instruction.op) {
    case Op::special: return static_cast<Special>(instruction.detail) == Special::grid_workspace ? kGridWorkspace : 0;
    case Op::load:
    case Op::atomic: {
      const Regions read = read_by(instruction);
      const Register& address = kernel_.registers[a];
      const bool is_argument = address.is_constant && (read & kParameterRegions) != 0;
      // Machine code keeps a pointer in two words, of which the high one says where it points.
      if (kernel_.is_machine_code && instruction.width == 32 && !is_argument) return pointers_in(read);
      const bool is_high_word = kernel_.is_machine_code && instruction.width == 32 && address.value % 8 == 4;
      if (instruction.width < 64 && !is_high_word) return pointers_in(read) & (kLocalRegions | kSharedRegions);
      return pointers_in(read) | (is_argument ? one_of(kGlobalRegions, address.value / 8) : kGlobalRegions);
    }
    case Op::join: return targets_[b] | (targets_[a] & kLocalRegions);
    case Op::sync: return kernel_.syncs[instruction.detail].is_per_thread() ? 0 : targets_[a];
    case Op::multiply:
    case Op::compare_unsigned:
    case Op::compare_signed: return 0;
    case Op::select: return targets_[b] | targets_[c];
    default: return targets_[a] | targets_[b] | targets_[c];
  }
}

bool Aliases::propagate() {
  bool changed = false;
  for (const Block& block : kernel_.blocks) {
    for (const Phi& phi : block.phis) {
      for (const Reg input : phi.inputs) changed |= grow(targets_[phi.result], targets_[input]);
    }
    for (const Instruction& instruction : block.code) {
      if (instruction.result != kUndefined) changed |= grow(targets_[instruction.result], result_of(instruction));
      Regions written = written_by(instruction);
      if (written == 0) continue;
      const Regions stored =
          instruction.op == Op::copy_memory ? pointers_in(read_by(instruction)) : targets_[instruction.inputs[1]];
      for (; written != 0; written &= written - 1) changed |= grow(contents_[std::countr_zero(written)], stored);
    }
  }
  return changed;
}

void recognise_grid_syncs(Kernel& kernel, const Aliases& aliases) {
  const auto counts_arrival = [&](const Instruction& instruction) {
    return instruction.op == Op::atomic && (aliases.written_by(instruction) & kGridWorkspace) != 0;
  };
  const auto is_barrier = [&](const Instruction& instruction) {
    return instruction.op == Op::sync && kernel.syncs[instruction.detail].scope <= Scope::block &&
           kernel.syncs[instruction.detail].kind == Sync::Kind::barrier;
  };
  if ((aliases.ever_written() & kGridWorkspace) == 0) return;
  const std::vector<BlockId> dominators = find_dominators(kernel);
  for (BlockId id = 0; id < kernel.blocks.size(); ++id) {
    if (std::ranges::none_of(kernel.blocks[id].code, counts_arrival)) continue;
    for (BlockId above = id; above != 0;) {
      above = dominators[above];
      const std::vector<Instruction>& code = kernel.blocks[above].code;
      const auto barrier = std::find_if(code.rbegin(), code.rend(), is_barrier);
      if (barrier == code.rend()) continue;
      kernel.syncs[barrier->detail].scope = Scope::grid;
      kernel.syncs[barrier->detail].name = "grid sync";
      break;
    }
  }
}

}  // namespace whyhang::barrier
