// What a replay saw go wrong, and what that does on each target.
#pragma once

#include <optional>

#include "analyzer/barrier/ir/ir.h"
#include "analyzer/barrier/ir/request.h"
#include "analyzer/model/finding.h"

namespace whyhang::barrier {

struct Fault {
  enum class Kind : std::uint8_t {
    exit,          // the absent threads have left the kernel
    split_warp,    // lanes of one warp wait at different syncs
    split_block,   // whole warps do
    too_few,       // a counted barrier never gets its count
    outside_mask,  // a lane is not in the mask that it passes
    skipped_by_block,
  };

  Kind kind{};
  SyncId sync = 0;
  std::optional<SyncId> elsewhere;  // where absent threads wait
  std::optional<BlockId> branch;    // where they parted from those that arrived
  Dimensions block{};
  std::uint32_t arrived = 0;
  std::uint32_t absent = 0;
  std::uint32_t first_absent = 0;  // by linear id
  bool rests_on_guess = false;     // the threads parted over a value that was not known
  bool stays_stuck = false;        // even if barriers pair up as they come, and threads that left do not count
  bool loses_whole_warp = false;   // then or later, a barrier lacks a warp of which every thread has left
};

struct Effect {
  Severity severity{};
  bool hangs = false;
  std::string explanation;
};

Effect effect_of(const Kernel& kernel, const Fault& fault, Target target);

Target default_target_of(Language language);
std::uint32_t default_subgroup_size_of(Target target);

}  // namespace whyhang::barrier
