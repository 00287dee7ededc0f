// The threads of one block, which run from one sync to the next. Neighbours that are at one place run in step.
#pragma once

#include "analyzer/barrier/analysis/slice.h"
#include "analyzer/barrier/replay/registers.h"

namespace whyhang::barrier {

using Group = std::vector<std::uint32_t>;  // threads of a block, in ascending order

struct Setting {
  Dimensions grid{};
  Dimensions block{};
  std::uint32_t warp_size = kWarpSize;
  Memory memory;  // the arguments, and what is given behind them
  Guess guess{};
  Dimensions cluster{};       // zeros if it is not known, and nothing waits across one
  bool follows_spins = true;  // on other blocks, by replaying the whole grid at once
};

constexpr std::uint64_t volume_of(const Dimensions& size) { return std::uint64_t{size[0]} * size[1] * size[2]; }

constexpr Dimensions position_in(const Dimensions& size, std::uint64_t linear) {
  return {static_cast<std::uint32_t>(linear % size[0]), static_cast<std::uint32_t>(linear / size[0] % size[1]),
          static_cast<std::uint32_t>(linear / size[0] / size[1])};
}

constexpr bool fits_in_grid(const Dimensions& cluster, const Dimensions& grid) {
  return grid[0] % cluster[0] == 0 && grid[1] % cluster[1] == 0 && grid[2] % cluster[2] == 0;
}

constexpr Dimensions cluster_of(const Setting& setting) {
  return setting.cluster == Dimensions{} ? Dimensions{1, 1, 1} : setting.cluster;
}

// Of a block among those that are replayed together, which come cluster by cluster.
struct Seat {
  Dimensions block_id{};
  std::uint32_t index = 0;
  std::uint32_t rank = 0;  // in its cluster
};

// What those blocks have in common.
struct Commons {
  Memory memory;
  std::int64_t& steps_left;
  bool is_whole_grid = false;
  bool has_assumed_zero = false;  // for a counter or a flag that was not given
  std::uint64_t changes = 0;      // grows whenever a thread gets anywhere, which one that only polls does not
};

// What a thread did at a branch that has a sync at stake.
struct Decision {
  std::uint32_t time = 0;  // of the latest, in the thread's own decisions; zero if there was none
  std::uint32_t times_taken = 0;
  std::uint32_t times_not_taken = 0;
  std::uint32_t streak = 0;  // of the same decision on a guess
  bool was_taken = false;
  bool was_assumed = false;
};

class Threads {
 public:
  enum class State : std::uint8_t { running, waiting, exited };

  // The steps that it takes to set up a block, most of which is memory.
  static std::uint64_t cost_of(const Slice& slice, const Setting& setting);

  Threads(const Slice& slice, const Setting& setting, const Seat& seat, Commons& commons);

  std::uint32_t size() const { return static_cast<std::uint32_t>(threads_.size()); }
  const Seat& seat() const { return seat_; }
  State state_of(std::uint32_t thread) const { return threads_[thread].state; }
  // Runs these threads until each waits or exits, or has had its turn. Returns whether any was running.
  bool run(std::uint32_t first, std::uint32_t count);

  // Of a thread that waits.
  const Instruction& sync_of(std::uint32_t thread) const { return *threads_[thread].sync; }
  Value input_of(std::uint32_t thread, SyncInput input) const;
  void release(std::uint32_t thread, Value result = {});

  Decision decision_of(std::uint32_t thread, BlockId branch) const;
  bool has_trapped() const { return has_trapped_; }
  bool has_assumed() const { return has_assumed_; }  // at some branch with a sync at stake
  bool has_guessed() const { return has_guessed_; }  // at any branch
  bool has_cut_loop_short() const { return has_cut_loop_short_; }
  // Whether one load has given both values that are known and guesses.
  bool knows_part_of_an_array() const;

 private:
  struct Thread {
    State state = State::running;
    BlockId block = 0;
    std::uint32_t next_instruction = 0;
    const Instruction* sync = nullptr;
    std::uint32_t decisions = 0;
    // After a branch on a guess, what the thread does rests on that guess until the sides rejoin at this block.
    BlockId unsure_until = 0;
    std::uint32_t unsure_branches = 0;
  };

  // Threads that are at one instruction, among the 32 from `first`.
  struct Path {
    std::uint32_t first = 0;
    Lanes lanes = 0;
    BlockId block = 0;
    std::uint32_t next_instruction = 0;
  };

  Registers& registers_of(const Path& path) { return registers_[path.first / kWarpSize]; }
  bool is_unsure(std::uint32_t thread) const {
    return ((unsure_[thread / kWarpSize] >> (thread % kWarpSize)) & 1U) != 0;
  }
  Value special(std::uint32_t thread, Special which, std::uint64_t axis) const;
  Memory::Owner owner_of(std::uint32_t thread) const;
  Value load(std::uint32_t thread, const Instruction& instruction, Value address, unsigned bytes);
  void load(const Path& path, const Instruction& instruction, LaneValues& result);
  Value write_memory(std::uint32_t thread, const Instruction& instruction);
  void execute(const Path& path, const Instruction& instruction);
  BlockId choose_side(std::uint32_t thread, BlockId id, Value condition);
  void branch(const Path& path);
  void enter(const Path& path, BlockId target);
  void add_path(const Path& path);
  void stop(const Path& path, State state, const Instruction* sync = nullptr);
  void run_block(Path path);

  const Slice& slice_;
  const Setting& setting_;
  Seat seat_;
  Commons& commons_;
  std::int64_t& steps_left_;
  std::vector<Thread> threads_;
  std::vector<Registers> registers_;
  std::vector<Lanes> unsure_;  // the threads that are between such a branch and that block, in the same groups
  std::vector<Path> paths_;    // that are running, the earliest last
  std::vector<std::uint32_t> decision_index_;  // by block; zero if nothing is at stake there
  std::uint32_t decisions_per_thread_ = 1;
  std::vector<Decision> decisions_;
  std::vector<std::uint32_t> first_instruction_;  // of each block, when all are counted through
  std::vector<std::uint8_t> kinds_loaded_;        // by instruction
  std::vector<LaneValues> phi_values_;
  bool has_trapped_ = false;
  bool has_assumed_ = false;
  bool has_guessed_ = false;
  bool has_cut_loop_short_ = false;
};

}  // namespace whyhang::barrier
