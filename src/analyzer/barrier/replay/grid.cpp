// Threads run out of work at the edges of a grid, so its corners come first. Where two blocks pass a different number
// of syncs, the work ends somewhere between them, and bisection finds the block in which it does. What is left of the
// budget goes to blocks spread over the grid.

#include "analyzer/barrier/replay/grid.h"

#include <algorithm>
#include <map>

#include "analyzer/barrier/replay/together.h"

namespace whyhang::barrier {
namespace {

constexpr std::uint64_t kMaxSpreadBlocks = 64;
constexpr std::int64_t kMaxStepsForSpread = 4'000'000;

class GridReplayer {
 public:
  GridReplayer(const Slice& slice, const Setting& setting, std::int64_t& steps_left)
      : slice_(slice), setting_(setting), steps_left_(steps_left), together_(blocks_together(slice, setting)) {
    replay_.reached.resize(slice.kernel.syncs.size());
    for (std::size_t axis = 0; axis < 3; ++axis)
      extent_[axis] = slice.reads_block_id[axis] ? setting.grid[axis] / together_[axis] : 1;
  }

  GridReplay run() {
    for (unsigned corner = 0; corner < 8; ++corner) {
      Dimensions id{};
      for (unsigned axis = 0; axis < 3; ++axis) id[axis] = ((corner >> axis) & 1U) != 0 ? extent_[axis] - 1 : 0;
      visit(id);
    }
    replay_.is_complete = (steps_left_ > 0 && !has_given_up_) || is_settled();
    for (unsigned axis = 0; axis < 3; ++axis) bisect(axis);
    const std::uint64_t count = volume_of(extent_);
    const std::uint64_t spread = std::min(count, kMaxSpreadBlocks);
    const std::int64_t floor = steps_left_ - kMaxStepsForSpread;
    for (std::uint64_t index = 1; index < spread && steps_left_ > floor; ++index) {
      visit(position_in(extent_, (count / spread * index) + (count > spread ? index % (count / spread) : 0)));
    }
    if (slice_.has_grid_sync) compare_grid_syncs();
    replay_.blocks_replayed = blocks_.size() * volume_of(together_);
    return std::move(replay_);
  }

 private:
  bool is_settled() const { return replay_.has_trapped || !replay_.faults.empty(); }

  Dimensions first_block_of(const Dimensions& id) const {
    return {id[0] * together_[0], id[1] * together_[1], id[2] * together_[2]};
  }

  // Returns nothing if the block did not run to its end.
  const BlockReplay* visit(const Dimensions& id) {
    if (const auto known = blocks_.find(id); known != blocks_.end()) return &known->second;
    if (steps_left_ <= 0 || replay_.has_trapped || replay_.faults.size() > kMaxSpreadBlocks) return nullptr;
    if (has_given_up_) return nullptr;
    BlockReplay block = replay_together(slice_, setting_, first_block_of(id), steps_left_);
    has_given_up_ = block.end == BlockReplay::End::given_up;
    if (!replay_.doubt) replay_.doubt = block.doubt;
    replay_.has_trapped = block.end == BlockReplay::End::trapped;
    replay_.has_assumed |= block.has_assumed;
    replay_.has_assumed_zero |= block.has_assumed_zero;
    replay_.has_guessed |= block.has_guessed;
    replay_.faults.insert(replay_.faults.end(), block.faults.begin(), block.faults.end());
    for (SyncId sync = 0; sync < block.reached.size(); ++sync)
      replay_.reached[sync] = replay_.reached[sync] || block.reached[sync];
    if (replay_.has_trapped || has_given_up_ || block.end == BlockReplay::End::out_of_steps) return nullptr;
    return &(blocks_[id] = std::move(block));
  }

  void bisect(unsigned axis) {
    Dimensions low{};
    Dimensions high{};
    high[axis] = extent_[axis] - 1;
    const BlockReplay* const first = visit(low);
    const BlockReplay* const last = visit(high);
    if (first == nullptr || last == nullptr || first->syncs_passed == last->syncs_passed) return;
    while (high[axis] - low[axis] > 1) {
      Dimensions middle = low;
      middle[axis] += (high[axis] - low[axis]) / 2;
      const BlockReplay* const block = visit(middle);
      if (block == nullptr) return;
      (block->syncs_passed == first->syncs_passed ? low : high) = middle;
    }
  }

  void compare_grid_syncs() {
    std::erase_if(blocks_, [](const auto& entry) { return entry.second.end != BlockReplay::End::finished; });
    if (blocks_.empty()) return;
    const auto count_of = [](const auto& entry) { return entry.second.grid_syncs.size(); };
    const auto& fewest = *std::ranges::min_element(blocks_, {}, count_of);
    const auto& most = *std::ranges::max_element(blocks_, {}, count_of);
    if (count_of(fewest) == count_of(most)) return;
    Fault fault{.kind = Fault::Kind::skipped_by_block,
                .sync = most.second.grid_syncs[count_of(fewest)],
                .block = first_block_of(fewest.first),
                .rests_on_guess = true,
                .stays_stuck = true};
    // Blocks that differ only along an axis that the kernel does not read do the same.
    const std::uint64_t threads = volume_of(setting_.block) * (volume_of(setting_.grid) / volume_of(extent_));
    for (const auto& entry : blocks_) (count_of(entry) > count_of(fewest) ? fault.arrived : fault.absent) += threads;
    const std::vector<bool> decides = slice_.control.deciders_of({slice_.block_of_sync[fault.sync]});
    for (BlockId id = 0; id < decides.size() && !fault.branch; ++id) {
      const Decision& ours = most.second.decisions[id];
      const Decision& theirs = fewest.second.decisions[id];
      if (!decides[id] || slice_.branch_scopes[id] == Scope::grid || ours.time == 0 || theirs.time == 0) continue;
      if (ours.times_taken == theirs.times_taken && ours.times_not_taken == theirs.times_not_taken) continue;
      fault.branch = id;
      fault.rests_on_guess = ours.was_assumed || theirs.was_assumed;
    }
    replay_.faults.push_back(fault);
  }

  const Slice& slice_;
  const Setting& setting_;
  std::int64_t& steps_left_;
  Dimensions together_;
  Dimensions extent_{};  // of the blocks that can differ, in units of `together_`
  bool has_given_up_ = false;
  std::map<Dimensions, BlockReplay> blocks_;
  GridReplay replay_;
};

}  // namespace

GridReplay replay_grid(const Slice& slice, const Setting& setting, std::int64_t& steps_left) {
  return GridReplayer(slice, setting, steps_left).run();
}

}  // namespace whyhang::barrier
