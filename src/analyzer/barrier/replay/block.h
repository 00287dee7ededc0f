// Replays the barriers and the warp operations of one block.
#pragma once

#include <functional>
#include <map>

#include "analyzer/barrier/replay/fault.h"
#include "analyzer/barrier/replay/threads.h"

namespace whyhang::barrier {

// Why a replay could not say whether a sync is safe.
struct Doubt {
  SyncId sync = 0;
  std::string_view reason;
  std::optional<Race> race;
};

inline constexpr std::string_view kSpinsOnUnknownMemory = "it spins on memory that another kernel or device may set";

struct BlockReplay {
  enum class End : std::uint8_t { finished, stuck, trapped, out_of_steps, given_up };

  End end{};
  std::vector<Fault> faults;  // the first of each kind and scope, in the order in which they happened
  bool has_assumed = false;
  bool has_guessed = false;
  bool has_assumed_zero = false;
  std::vector<bool> reached;  // by SyncId
  std::vector<SyncId> grid_syncs;
  std::vector<Decision> decisions;  // of the first thread, by block
  std::uint64_t syncs_passed = 0;
  std::optional<Doubt> doubt;
};

constexpr std::uint32_t warps_in_block(const Setting& setting) {
  return (volume_of(setting.block) + setting.warp_size - 1) / setting.warp_size;
}

class BlockReplayer {
 public:
  // Gets a thread that stands at a sync at which it acts alone, and returns whether it has let it go on.
  using ActAlone = std::function<bool(std::uint32_t thread)>;

  BlockReplayer(const Slice& slice, const Setting& setting, const Seat& seat, Commons& commons, Order& order);

  // Gives each warp a turn, and returns whether any thread moved.
  bool advance(const ActAlone& act_alone);
  // Nothing can move, and threads wait at this block's own barriers. Returns whether the replay goes on all the same.
  bool explain_standstill();
  // Returns the earlier fault if there is one of that kind.
  Fault& record(Fault::Kind kind, const Group& present, const Group& absent);
  // Of a thread at one of this block's own barriers.
  void describe_wait(std::uint32_t thread, Party& party) const;
  BlockReplay finish(bool is_stuck);

  Threads& threads() { return threads_; }
  const Threads& threads() const { return threads_; }
  std::uint32_t warps() const { return static_cast<std::uint32_t>(is_checked_in_.size()); }
  std::uint32_t first_warp() const { return threads_.seat().index * warps(); }
  std::uint32_t warp_of(std::uint32_t thread) const { return first_warp() + (thread / setting_.warp_size); }
  void note_reached(std::uint32_t thread) { replay_.reached[id_of(thread)] = true; }
  SyncId id_of(std::uint32_t thread) const;
  const Sync& sync_of(std::uint32_t thread) const;
  Group all() const;
  Group lanes_of(std::uint32_t warp) const;
  Group select(Group group, Threads::State state) const;

 private:
  using State = Threads::State;

  struct Barrier {
    std::uint32_t arrivals = 0;  // in threads, by whole warps
    std::uint32_t count = 0;     // zero for all
    std::vector<std::uint32_t> waiting_warps;
    std::uint64_t generation = 0;
    Generation current;
    Generation previous;
    std::vector<std::uint32_t> history;  // the warps, as they came
  };

  bool is_cuda() const;
  std::uint32_t barrier_id_of(std::uint32_t thread) const;
  bool waits_in_warp(std::uint32_t thread) const;
  Group range(std::uint32_t first, std::uint32_t count) const;
  bool are_at_one_sync(const Group& waiting) const;
  bool must_be_at_one_sync(const Group& waiting) const;
  bool advance_warp(std::uint32_t warp, const ActAlone& act_alone);
  bool release_converged(const Group& lanes);
  void exchange_and_release(const Group& group, std::uint32_t first_lane);
  std::uint32_t mask_of(std::uint32_t thread) const;
  bool is_member(std::uint32_t thread, std::uint32_t lane) const;
  Group members_for(std::uint32_t thread, Group lanes) const;
  bool makes_same_call(std::uint32_t thread, std::uint32_t other) const;
  bool try_warp_operation(std::uint32_t thread, const Group& lanes);
  void record_outside_mask(std::uint32_t thread, const Group& lanes);
  bool check_in(std::uint32_t warp, const Group& lanes);
  Group threads_at(Barrier& barrier) const;
  void open(Barrier& barrier);
  bool open_full_barriers();
  bool explain_warp_standstill(std::uint32_t thread);
  bool comes_before(SyncId first, SyncId second) const;
  void record_split(Fault::Kind kind, const Group& waiting);
  Fault* find_fault(Fault::Kind kind, Scope scope);
  void find_parting(Fault& fault, std::uint32_t present, std::uint32_t absent) const;

  const Slice& slice_;
  const Setting& setting_;
  Commons& commons_;
  std::int64_t& steps_left_;
  Order& order_;
  Threads threads_;
  std::vector<bool> is_checked_in_;  // by warp
  std::map<std::uint32_t, Barrier> barriers_;
  bool has_guessed_barrier_ = false;  // its id or its count
  bool has_split_warp_ = false;
  bool loses_whole_warp_ = false;
  BlockReplay replay_;
};

}  // namespace whyhang::barrier
