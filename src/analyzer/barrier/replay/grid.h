// Replays a launch: some of its clusters or blocks, one after the other.
#pragma once

#include "analyzer/barrier/replay/block.h"

namespace whyhang::barrier {

struct GridReplay {
  std::vector<Fault> faults;
  bool is_complete = true;  // the blocks that matter most ran to their end
  bool has_trapped = false;
  bool has_assumed = false;
  bool has_guessed = false;
  bool has_assumed_zero = false;
  std::vector<bool> reached;  // by SyncId
  std::uint64_t blocks_replayed = 0;
  std::optional<Doubt> doubt;
};

GridReplay replay_grid(const Slice& slice, const Setting& setting, std::int64_t& steps_left);

}  // namespace whyhang::barrier
