// What a replay saw go wrong, and what that does on each target.
#pragma once

#include <optional>

#include "analyzer/barrier/ir/ir.h"
#include "analyzer/barrier/ir/request.h"
#include "analyzer/barrier/replay/order.h"
#include "analyzer/model/finding.h"

namespace whyhang::barrier {

// Warps that stand at one place when nothing can move. They are counted through the blocks that are replayed together.
struct Party {
  std::optional<SyncId> sync;  // none: they have left the kernel
  std::vector<std::uint32_t> warps;
  std::optional<BlockId> last_skip;  // the branch at which they last went round a barrier

  // What they wait for: arrivals, or registers for each thread.
  std::uint64_t phase = 0;
  std::uint32_t wanted = 0;
  std::uint32_t missing = 0;
  std::int64_t missing_bytes = 0;
  std::vector<std::uint32_t> awaited;  // warps, if it is known which
  std::uint64_t value = 0;             // that a spin reads
};

struct Fault {
  enum class Kind : std::uint8_t {
    exit,          // the absent threads have left the kernel
    split_warp,    // lanes of one warp wait at different syncs
    split_block,   // whole warps do
    too_few,       // a counted barrier never gets its count
    outside_mask,  // a lane is not in the mask that it passes
    skipped_by_block,
    endless_wait,  // at an mbarrier, a cluster barrier, setmaxnreg or a spin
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

  // Of a standstill that no single warp explains. The first is the one at `sync`.
  std::vector<Party> parties;
  std::uint32_t blocks_together = 1;
  std::optional<Race> race;          // if it hangs only in some orders
  bool is_held_back = false;         // the warp of the race's first event, to make it hang
  std::vector<std::uint32_t> order;  // the latest warps to come to that barrier

  bool is_short_of_arrivals() const { return kind == Kind::too_few || kind == Kind::endless_wait; }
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
