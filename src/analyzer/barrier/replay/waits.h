// The syncs at which each thread acts alone: mbarriers, cluster barriers, setmaxnreg and spins.
//
// A wait for an mbarrier or for memory is a loop that polls. A thread whose polls keep failing is parked, which is only
// a choice of schedule. When nothing else can move, the parked threads poll again. If that changes no value that a loop
// carries and no memory, it never will.
#pragma once

#include <deque>

#include "analyzer/barrier/replay/block.h"
#include "analyzer/barrier/replay/mbarrier.h"

namespace whyhang::barrier {

using Blocks = std::deque<BlockReplayer>;

class Waits {
 public:
  Waits(const Slice& slice, const Setting& setting, Blocks& blocks, Commons& commons, Order& order);

  // Returns whether the thread goes on.
  bool act(BlockReplayer& block, std::uint32_t thread);

  // What may happen once nothing can move. Each returns whether it did.
  bool open_cluster_barriers();
  bool end_a_copy();
  bool poll_again();

  // Once nothing can move any more. If so, it gives up.
  bool lacks_an_mbarrier();

  // Returns the latest warps to come to that barrier.
  std::vector<std::uint32_t> describe_wait(const BlockReplayer& block, std::uint32_t thread, Party& party) const;

  const std::optional<Doubt>& doubt() const { return doubt_; }
  bool has_given_up() const { return has_given_up_; }
  bool has_assumed() const { return has_assumed_; }  // about an operand

 private:
  struct Poller {
    std::uint32_t failures = 0;  // in a row
    bool is_parked = false;
    std::uint64_t last_value = 0;
    std::uint64_t cluster_arrivals = 0;
  };

  struct ClusterBarrier {
    std::uint64_t generation = 0;
    Generation current;
    Generation previous;
  };

  using Key = std::pair<std::uint32_t, std::uint32_t>;  // the index of a block, and an offset in its shared memory
  using Waiter = std::pair<BlockReplayer*, std::uint32_t>;

  Poller& poller_of(const BlockReplayer& block, std::uint32_t thread);
  std::size_t index_of(const BlockReplayer& block, std::uint32_t thread) const;
  std::uint64_t operand(const BlockReplayer& block, std::uint32_t thread, SyncInput input);
  Key key_of(const BlockReplayer& block, std::uint64_t address) const;
  bool give_up(SyncId sync, const char* reason);
  bool fail(BlockReplayer& block, std::uint32_t thread);

  bool initialise(BlockReplayer& block, std::uint32_t thread);
  bool arrive(BlockReplayer& block, std::uint32_t thread);
  void arrive_at(const Key& key, BlockReplayer& block, std::uint32_t thread, const Event& event);
  bool test(BlockReplayer& block, std::uint32_t thread);
  void end_phase(Key key);
  bool use_cluster_barrier(BlockReplayer& block, std::uint32_t thread);
  std::vector<std::uint32_t> late_for_cluster_barrier(std::uint32_t cluster, std::uint32_t* threads = nullptr) const;
  std::int64_t free_registers(const BlockReplayer& block) const;
  bool set_registers(BlockReplayer& block, std::uint32_t thread);
  bool spin(BlockReplayer& block, std::uint32_t thread);

  const Slice& slice_;
  Blocks& blocks_;
  Commons& commons_;
  Order& order_;
  std::uint32_t cluster_size_;
  std::vector<Poller> pollers_;
  std::map<Key, Mbarrier> mbarriers_;
  std::map<Key, Generation> used_too_early_;  // of the mbarriers that are not yet set up
  std::map<Key, std::vector<Waiter>> parked_;
  std::deque<Key> copies_in_flight_;  // the phases that lack nothing else, the oldest first
  std::vector<ClusterBarrier> cluster_barriers_;
  std::vector<std::uint32_t> registers_;  // of each thread, by warp
  std::uint64_t changes_at_last_poll_ = 0;
  int idle_polls_ = 0;
  std::optional<Doubt> doubt_;
  bool has_given_up_ = false;
  bool has_assumed_ = false;
};

}  // namespace whyhang::barrier
