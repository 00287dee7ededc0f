// Everything starts out the same for the whole grid, and narrows until nothing changes:
//
//   a result   is as narrow as its narrowest input; ids and atomics start the narrowing, and reductions undo it
//   a block    is as narrow as the branches that it is control-dependent on, and as the blocks of those
//   a phi      is as narrow as its inputs, and as the choice of the edge that they come by
//
// The last rule also covers a value that leaves a loop which threads leave at different times, since it can only
// change through a phi in the loop. Threads that load from one address are taken to get one value, as they do in a
// kernel without races.

#include "analyzer/barrier/analysis/uniformity.h"

#include <algorithm>

#include "analyzer/barrier/analysis/definitions.h"
#include "analyzer/barrier/ir/arithmetic.h"

namespace whyhang::barrier {
namespace {

Scope scope_of_special(Special special) {
  switch (special) {
    case Special::thread_id:
    case Special::lane_id:
    case Special::unknown_of_thread: return Scope::thread;
    case Special::warp_id: return Scope::warp;
    case Special::block_id:
    case Special::rank_in_cluster:
    case Special::unknown_of_block: return Scope::block;
    default: return Scope::grid;
  }
}

// Whether a mask or a count may leave out some threads of the sync's scope.
bool may_be_partial(const Kernel& kernel, const Instruction& instruction) {
  if (kernel.syncs[instruction.detail].scope != Scope::warp) return instruction.inputs[kSyncCount] != kUndefined;
  const Reg mask = instruction.inputs[kSyncMaskOrId];
  if (mask == kUndefined) return false;
  return !kernel.registers[mask].is_constant || low_bits(~kernel.registers[mask].value, kWarpSize) != 0;
}

bool may_be_missed(const Kernel& kernel, const Uniformity& uniformity, const Instruction& instruction, BlockId block) {
  const Sync& sync = kernel.syncs[instruction.detail];
  const Scope together =
      std::max(uniformity.of_block[block], uniformity.of_register[instruction.inputs[kSyncMaskOrId]]);
  switch (sync.kind) {
    case Sync::Kind::barrier: return together > sync.scope || may_be_partial(kernel, instruction);
    case Sync::Kind::cluster_arrive:
    case Sync::Kind::cluster_wait: return together > sync.scope;
    case Sync::Kind::converged:
    case Sync::Kind::warpgroup: return false;
    default: return sync.waits;
  }
}

bool comes_from_test(const Kernel& kernel, const std::vector<Definition>& definitions, Reg reg, int depth) {
  const auto& [block, instruction, phi] = definitions[reg];
  const auto is_test = [&](Reg input) { return depth > 0 && comes_from_test(kernel, definitions, input, depth - 1); };
  if (instruction == nullptr)
    return phi != nullptr && phi->inputs.size() <= 4 && std::ranges::any_of(phi->inputs, is_test);
  if (instruction->op == Op::sync) return kernel.syncs[instruction->detail].kind == Sync::Kind::mbarrier_test;
  return is_computable(instruction->op) && std::ranges::any_of(instruction->inputs, is_test);
}

// A wait for an mbarrier is often one test, and then a loop of others that a replay needs only if that one fails.
bool is_retry(const Kernel& kernel, const Control& control, const std::vector<Definition>& definitions,
              const Candidate& candidate) {
  constexpr int kLongestDetour = 5;
  return kernel.syncs[candidate.sync].kind == Sync::Kind::mbarrier_test &&
         std::ranges::any_of(control.deciders[candidate.block], [&](BlockId decider) {
           return decider < candidate.block &&
                  comes_from_test(kernel, definitions, kernel.blocks[decider].condition, kLongestDetour);
         });
}

class Narrowing {
 public:
  Narrowing(const Kernel& kernel, const Control& control, const Aliases& aliases, Uniformity& uniformity)
      : kernel_(kernel), control_(control), aliases_(aliases), uniformity_(uniformity) {}

  bool pass() {
    changed_ = false;
    for (BlockId id = 0; id < kernel_.blocks.size(); ++id) {
      const Block& block = kernel_.blocks[id];
      for (const BlockId decider : control_.deciders[id]) narrow(uniformity_.of_block[id], of_exit(decider));
      for (const Phi& phi : block.phis) {
        for (std::size_t edge = 0; edge < phi.inputs.size(); ++edge) {
          const Reg input = phi.inputs[edge];
          update(phi.result, std::max(of(input), of_exit(block.predecessors[edge])), uniformity_.from_data[input]);
        }
      }
      for (const Instruction& instruction : block.code) {
        if (instruction.result != kUndefined) update(instruction.result, of(instruction), reads_data(instruction));
      }
    }
    return changed_;
  }

 private:
  Scope of(Reg reg) const { return uniformity_.of_register[reg]; }
  Scope of_exit(BlockId id) const { return std::max(uniformity_.of_block[id], of(kernel_.blocks[id].condition)); }

  Scope of_exchange(const Instruction& instruction) const {
    const Sync& sync = kernel_.syncs[instruction.detail];
    if (sync.is_per_thread() || may_be_partial(kernel_, instruction)) return Scope::thread;
    const Scope members = std::max(sync.scope, Scope::block);
    switch (sync.exchange) {
      case Exchange::read_lane:
        return std::min(of(instruction.inputs[kSyncValue]), std::max(members, of(instruction.inputs[kSyncLane])));
      case Exchange::reduce:
        // Whether any or all of some equal votes are true does not depend on who votes.
        return sync.combine == Op::bit_or || sync.combine == Op::bit_and
                   ? std::min(of(instruction.inputs[kSyncValue]), members)
                   : members;
      case Exchange::ballot:
      case Exchange::opaque: return members;
      default: return Scope::thread;
    }
  }

  Scope of_memory(Regions read) const {
    if ((read & (kLocalRegions | (kParameterRegions & aliases_.ever_written()))) != 0) return Scope::thread;
    return (read & kSharedRegions) != 0 ? Scope::block : Scope::grid;
  }

  Scope of(const Instruction& instruction) const {
    const auto [a, b, c, d] = instruction.inputs;
    switch (instruction.op) {
      case Op::special: return scope_of_special(static_cast<Special>(instruction.detail));
      case Op::atomic: return Scope::thread;
      case Op::sync: return of_exchange(instruction);
      case Op::load: return std::max(of(a), of_memory(aliases_.read_by(instruction)));
      default: return std::max({of(a), of(b), of(c), of(d)});
    }
  }

  bool reads_data(const Instruction& instruction) const {
    return (aliases_.read_by(instruction) & ~kParameterRegions) != 0 ||
           std::ranges::any_of(instruction.inputs, [&](Reg input) { return uniformity_.from_data[input]; });
  }

  void narrow(Scope& scope, Scope limit) {
    changed_ |= limit > scope;
    scope = std::max(scope, limit);
  }

  void update(Reg reg, Scope scope, bool from_data) {
    narrow(uniformity_.of_register[reg], scope);
    if (from_data && !uniformity_.from_data[reg]) {
      uniformity_.from_data[reg] = true;
      changed_ = true;
    }
  }

  const Kernel& kernel_;
  const Control& control_;
  const Aliases& aliases_;
  Uniformity& uniformity_;
  bool changed_ = false;
};

}  // namespace

Uniformity::Uniformity(const Kernel& kernel, const Control& control, const Aliases& aliases)
    : of_register(kernel.registers.size()), of_block(kernel.blocks.size()), from_data(kernel.registers.size()) {
  Narrowing narrowing(kernel, control, aliases, *this);
  while (narrowing.pass()) {
  }
}

std::vector<Candidate> find_candidates(const Kernel& kernel, const Control& control, const Uniformity& uniformity) {
  std::vector<Candidate> candidates;
  for (BlockId id = 0; id < kernel.blocks.size(); ++id) {
    for (const Instruction& instruction : kernel.blocks[id].code) {
      if (instruction.op != Op::sync) continue;
      if (may_be_missed(kernel, uniformity, instruction, id)) candidates.push_back({instruction.detail, id});
    }
  }
  const std::vector<Definition> definitions = candidates.empty() ? std::vector<Definition>() : find_definitions(kernel);
  for (Candidate& candidate : candidates) candidate.is_retry = is_retry(kernel, control, definitions, candidate);
  return candidates;
}

}  // namespace whyhang::barrier
