// Replays a block, and a launch as some of its blocks, one after the other.
#pragma once

#include "analyzer/barrier/replay/fault.h"
#include "analyzer/barrier/replay/threads.h"

namespace whyhang::barrier {

struct BlockReplay {
  enum class End : std::uint8_t { finished, stuck, trapped, out_of_steps };

  End end{};
  std::vector<Fault> faults;  // the first of each kind and scope, in the order in which they happened
  bool has_assumed = false;
  bool has_guessed = false;
  std::vector<bool> reached;  // by SyncId
  std::vector<SyncId> grid_syncs;
  std::vector<Decision> decisions;  // of the first thread, by block
  std::uint64_t syncs_passed = 0;
};

BlockReplay replay_block(const Slice& slice, const Setting& setting, const Dimensions& block_id,
                         std::int64_t& steps_left);

// Replays a launch: some of its blocks, one after the other.
struct GridReplay {
  std::vector<Fault> faults;
  bool is_complete = true;  // the blocks that matter most ran to their end
  bool has_trapped = false;
  bool has_assumed = false;
  bool has_guessed = false;
  std::vector<bool> reached;  // by SyncId
  std::uint64_t blocks_replayed = 0;
};

GridReplay replay_grid(const Slice& slice, const Setting& setting, std::int64_t& steps_left);

}  // namespace whyhang::barrier
