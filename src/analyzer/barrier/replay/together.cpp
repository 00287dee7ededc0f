#include "analyzer/barrier/replay/together.h"

#include <algorithm>

#include "analyzer/barrier/replay/standstill.h"

namespace whyhang::barrier {
namespace {

constexpr std::uint64_t kMaxThreadsOfAWholeGrid = 1U << 16U;
constexpr std::uint64_t kMaxRegistersTogether = 1U << 25U;  // over all threads; each may take 8 bytes
constexpr std::uint64_t kMaxWarpsInOrder = 512;
constexpr std::size_t kMaxWarpsInWitness = 32;

bool runs_whole_grid(const Slice& slice, const Setting& setting) {
  const std::uint64_t most = std::min(kMaxThreadsOfAWholeGrid, kMaxRegistersTogether / slice.registers.size());
  return slice.has_spin_on_other_blocks && setting.follows_spins &&
         volume_of(setting.grid) <= most / (std::uint64_t{warps_in_block(setting)} * kWarpSize);
}

std::vector<Seat> seats_of(const Slice& slice, const Setting& setting, const Dimensions& first) {
  const Dimensions together = blocks_together(slice, setting);
  const Dimensions cluster = cluster_of(setting);
  const Dimensions clusters{together[0] / cluster[0], together[1] / cluster[1], together[2] / cluster[2]};
  std::vector<Seat> seats(volume_of(together));
  for (std::uint32_t index = 0; index < seats.size(); ++index) {
    Seat& seat = seats[index] = {first, index, static_cast<std::uint32_t>(index % volume_of(cluster))};
    const Dimensions outer = position_in(clusters, index / volume_of(cluster));
    const Dimensions inner = position_in(cluster, seat.rank);
    for (std::size_t axis = 0; axis < 3; ++axis) seat.block_id[axis] += (outer[axis] * cluster[axis]) + inner[axis];
  }
  return seats;
}

// The blocks take turns, and so do the warps of each, and a warp runs until it waits.
class Schedule {
 public:
  Schedule(const Slice& slice, const Setting& setting, const std::vector<Seat>& seats, std::optional<Event> held,
           std::int64_t& steps_left)
      : slice_(slice),
        commons_{setting.memory, steps_left, runs_whole_grid(slice, setting)},
        warps_(seats.size() * warps_in_block(setting)),
        order_(follows_order() ? warps_ : 0, held) {
    for (const Seat& seat : seats) blocks_.emplace_back(slice, setting, seat, commons_, order_);
    waits_.emplace(slice, setting, blocks_, commons_, order_);
  }

  BlockReplay run() {
    const BlockReplay::End end = run_to_end();
    const bool is_stuck = end == BlockReplay::End::stuck;
    BlockReplay all = blocks_.front().finish(is_stuck);
    for (std::size_t index = 1; index < blocks_.size(); ++index) add(all, blocks_[index].finish(is_stuck));
    all.end = end;
    all.has_assumed_zero = commons_.has_assumed_zero;
    all.doubt = waits_->doubt();
    all.has_assumed |= waits_->has_assumed();
    all.has_guessed |= waits_->has_assumed();
    for (Fault& fault : all.faults) complete(fault, all.has_assumed);
    if (is_stuck && any(&Threads::has_cut_loop_short) &&
        std::erase_if(all.faults, [](const Fault& fault) { return fault.is_short_of_arrivals(); }) > 0)
      all.end = BlockReplay::End::given_up;
    if (slice_.may_depend_on_order && !follows_order() && !all.doubt)
      all.doubt = {first_reached(all), "it has too many warps for their orders to be followed"};
    return all;
  }

  const std::vector<Race>& races() const { return order_.races(); }

 private:
  bool follows_order() const { return slice_.may_depend_on_order && warps_ <= kMaxWarpsInOrder; }

  static SyncId first_reached(const BlockReplay& replay) {
    return (std::find(replay.reached.begin(), replay.reached.end(), true) - replay.reached.begin()) %
           std::ssize(replay.reached);
  }

  bool any(bool (Threads::*holds)() const) const {
    return std::ranges::any_of(blocks_, [&](const BlockReplayer& block) { return (block.threads().*holds)(); });
  }

  BlockReplay::End run_to_end() {
    while (true) {
      bool moved = false;
      for (BlockReplayer& block : blocks_)
        moved |= block.advance([&](std::uint32_t thread) { return waits_->act(block, thread); });
      if (any(&Threads::has_trapped)) return BlockReplay::End::trapped;
      if (waits_->has_given_up()) return BlockReplay::End::given_up;
      if (commons_.steps_left <= 0) return BlockReplay::End::out_of_steps;
      if (moved || waits_->open_cluster_barriers() || order_.let_go() || waits_->end_a_copy()) continue;
      const auto stuck = std::ranges::find_if(blocks_, [](const BlockReplayer& block) {
        return !block.select(block.all(), Threads::State::waiting).empty();
      });
      if (stuck != blocks_.end() && waits_->poll_again()) continue;
      if (waits_->lacks_an_mbarrier()) return BlockReplay::End::given_up;
      if (stuck == blocks_.end()) return BlockReplay::End::finished;
      if (record_endless_wait(blocks_, *waits_) || !stuck->explain_standstill()) return BlockReplay::End::stuck;
    }
  }

  static void add(BlockReplay& all, BlockReplay block) {
    std::ranges::move(block.faults, std::back_inserter(all.faults));
    all.has_assumed |= block.has_assumed;
    all.has_guessed |= block.has_guessed;
    for (SyncId sync = 0; sync < block.reached.size(); ++sync)
      all.reached[sync] = all.reached[sync] || block.reached[sync];
  }

  void complete(Fault& fault, bool has_assumed) const {
    fault.rests_on_guess |= commons_.has_assumed_zero;
    fault.blocks_together = blocks_.size();
    if (!fault.is_short_of_arrivals()) return;
    fault.rests_on_guess |= has_assumed;
    fault.parties = list_parties(slice_, blocks_, *waits_, fault.sync);
    if (!races().empty()) fault.race = races().front();
    fault.order.erase(fault.order.begin(),
                      fault.order.end() - static_cast<std::ptrdiff_t>(
                                              fault.race ? std::min(fault.order.size(), kMaxWarpsInWitness) : 0));
  }

  const Slice& slice_;
  Commons commons_;
  std::size_t warps_;
  Order order_;
  Blocks blocks_;
  std::optional<Waits> waits_;
};

}  // namespace

Dimensions blocks_together(const Slice& slice, const Setting& setting) {
  return runs_whole_grid(slice, setting) ? setting.grid : cluster_of(setting);
}

BlockReplay replay_together(const Slice& slice, const Setting& setting, const Dimensions& first_block,
                            std::int64_t& steps_left) {
  WHYHANG_ASSERT(slice.kernel.language == Language::cuda ? setting.warp_size == kWarpSize : setting.warp_size > 0);
  WHYHANG_ASSERT(fits_in_grid(cluster_of(setting), setting.grid));
  const std::vector<Seat> seats = seats_of(slice, setting, first_block);
  if (seats.size() * volume_of(setting.block) * slice.registers.size() > kMaxRegistersTogether) {
    steps_left = 0;
    return {.end = BlockReplay::End::out_of_steps};
  }
  std::vector<Race> races;
  const auto run = [&](std::optional<Event> held) -> BlockReplay {
    steps_left -= static_cast<std::int64_t>(seats.size() * Threads::cost_of(slice, setting));
    if (steps_left <= 0) return {.end = BlockReplay::End::out_of_steps};
    Schedule schedule(slice, setting, seats, held, steps_left);
    BlockReplay replay = schedule.run();
    if (!held) races = schedule.races();
    return replay;
  };
  BlockReplay first = run(std::nullopt);
  if (first.end != BlockReplay::End::finished) return first;
  for (const Race& race : races) {
    BlockReplay other = run(race.first);
    if (other.end != BlockReplay::End::stuck) continue;
    for (Fault& fault : other.faults) {
      if (!fault.is_short_of_arrivals()) continue;
      fault.race = race;
      fault.is_held_back = true;
    }
    return other;
  }
  if (!races.empty())
    first.doubt = {
        races.front().second.sync,
        "warps can come to different rounds of the barrier than they did, though no order that was tried hangs",
        races.front()};
  return first;
}

}  // namespace whyhang::barrier
