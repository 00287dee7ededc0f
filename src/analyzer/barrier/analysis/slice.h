// The part of a kernel that decides who reaches which barrier. It is all that a replay runs.
#pragma once

#include "analyzer/barrier/analysis/inputs.h"
#include "analyzer/barrier/analysis/uniformity.h"
#include "analyzer/barrier/ir/ir.h"

namespace whyhang::barrier {

// What a branch decides about.
enum class Stake : std::uint8_t { values, warp_sync, barrier };

struct Slice {
  Slice(const Kernel& whole, const Control& flow, const Aliases& aliases, const Uniformity& uniformity,
        const std::vector<Candidate>& candidates);

  const Kernel& kernel;
  const Control& control;
  std::vector<Block> blocks;        // numbered as in the kernel
  std::vector<Register> registers;  // numbered anew
  std::vector<Stake> stakes;
  std::vector<Scope> branch_scopes;  // the threads that agree on each block's branch
  std::vector<BlockId> block_of_sync;
  std::vector<Input> inputs;
  std::vector<std::uint64_t> compared_constants;
  std::array<bool, 3> reads_thread_id{};
  std::array<bool, 3> reads_block_id{};
  bool has_barrier_candidate = false;  // as opposed to those within a warp
  bool has_grid_sync = false;
  bool has_warp_roles = false;  // some barrier is under a branch on which only warps are known to agree
  bool has_cluster_barrier = false;
  bool has_spin_on_other_blocks = false;
  bool may_depend_on_order = false;  // of the warps: it has an mbarrier, or a barrier with a count
  bool reads_what_other_blocks_write = false;
  std::uint32_t largest_barrier_count = 0;
};

}  // namespace whyhang::barrier
