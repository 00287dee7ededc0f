#include "analyzer/barrier/replay/waits.h"

#include <algorithm>
#include <span>

#include "analyzer/barrier/ir/arithmetic.h"

namespace whyhang::barrier {
namespace {

constexpr std::uint32_t kFailuresBeforeParking = 2;
constexpr int kIdlePollsOfADeadlock = 3;

}  // namespace

Waits::Waits(const Slice& slice, const Setting& setting, Blocks& blocks, Commons& commons, Order& order)
    : slice_(slice),
      blocks_(blocks),
      commons_(commons),
      order_(order),
      cluster_size_(std::min<std::uint64_t>(volume_of(cluster_of(setting)), blocks.size())),
      pollers_(blocks.size() * volume_of(setting.block)),
      cluster_barriers_(blocks.size() / cluster_size_),
      registers_(blocks.size() * warps_in_block(setting), slice.kernel.registers_per_thread) {}

std::size_t Waits::index_of(const BlockReplayer& block, std::uint32_t thread) const {
  return (std::size_t{block.threads().seat().index} * block.threads().size()) + thread;
}

Waits::Poller& Waits::poller_of(const BlockReplayer& block, std::uint32_t thread) {
  return pollers_[index_of(block, thread)];
}

std::uint64_t Waits::operand(const BlockReplayer& block, std::uint32_t thread, SyncInput input) {
  const Value value = block.threads().input_of(thread, input);
  has_assumed_ |= value.is_assumed;
  return low_bits(value.bits, 32);
}

Waits::Key Waits::key_of(const BlockReplayer& block, std::uint64_t address) const {
  const Seat& seat = block.threads().seat();
  const std::uint32_t rank = (address & kRankBits) >> kRankShift;
  return {rank < cluster_size_ ? seat.index - seat.rank + rank : ~0U, low_bits(address, kRankShift)};
}

bool Waits::give_up(SyncId sync, const char* reason) {
  if (!has_given_up_) doubt_ = {sync, reason};
  has_given_up_ = true;
  return false;
}

bool Waits::act(BlockReplayer& block, std::uint32_t thread) {
  if (has_given_up_ || poller_of(block, thread).is_parked || order_.is_held(block.warp_of(thread))) return false;
  block.note_reached(thread);
  switch (block.sync_of(thread).kind) {
    case Sync::Kind::cluster_arrive:
    case Sync::Kind::cluster_wait: return use_cluster_barrier(block, thread);
    case Sync::Kind::mbarrier_init: return initialise(block, thread);
    case Sync::Kind::mbarrier_test: return test(block, thread);
    case Sync::Kind::set_registers: return set_registers(block, thread);
    case Sync::Kind::spin: return spin(block, thread);
    case Sync::Kind::driver_call: return give_up(block.id_of(thread), "its machine code leaves a copy to the driver");
    default: return arrive(block, thread);
  }
}

bool Waits::fail(BlockReplayer& block, std::uint32_t thread) {
  Poller& poller = poller_of(block, thread);
  poller.is_parked = ++poller.failures >= kFailuresBeforeParking;
  if (!poller.is_parked) block.threads().release(thread, {0});
  return !poller.is_parked;
}

bool Waits::poll_again() {
  idle_polls_ = std::exchange(changes_at_last_poll_, commons_.changes) == commons_.changes ? idle_polls_ + 1 : 0;
  if (idle_polls_ >= kIdlePollsOfADeadlock) return false;
  bool any = false;
  for (BlockReplayer& block : blocks_) {
    for (std::uint32_t thread = 0; thread < block.threads().size(); ++thread) {
      Poller& poller = poller_of(block, thread);
      if (!std::exchange(poller.is_parked, false)) continue;
      poller.failures = 0;
      block.threads().release(thread, {0});
      any = true;
    }
  }
  parked_.clear();
  commons_.steps_left -= std::ssize(pollers_) / 4;
  return any;
}

bool Waits::initialise(BlockReplayer& block, std::uint32_t thread) {
  const std::uint32_t count = operand(block, thread, kSyncValue);
  const Key key = key_of(block, operand(block, thread, kSyncAddress));
  const Event event = order_.step(block.warp_of(thread), block.id_of(thread));
  const auto early = used_too_early_.extract(key);
  if (early) order_.expect_before(early.mapped(), event);
  // Every use must come after this, as if it had ended the phases before the first.
  const Generation set_up{.events = {event}};
  mbarriers_[key] = {.count = count, .pending = count, .previous = set_up, .before_previous = set_up};
  for (const Event& use : early ? early.mapped().events : std::vector<Event>()) mbarriers_[key].remember(use);
  mbarriers_[key].remember(event);
  ++commons_.changes;
  block.threads().release(thread);
  return true;
}

bool Waits::arrive(BlockReplayer& block, std::uint32_t thread) {
  const std::uint64_t address = operand(block, thread, kSyncAddress);
  const auto own = mbarriers_.find(key_of(block, address));
  const std::uint64_t state = own == mbarriers_.end() ? 0 : own->second.phase << 63U;
  const Event event = order_.step(block.warp_of(thread), block.id_of(thread));
  if (block.threads().sync_of(thread).inputs[kSyncRanks] == kUndefined) {
    arrive_at(key_of(block, address), block, thread, event);
  } else {
    const std::uint64_t ranks = operand(block, thread, kSyncRanks);
    for (std::uint64_t rank = 0; rank < kMaxClusterBlocks; ++rank) {
      if (((ranks >> rank) & 1U) != 0)
        arrive_at(key_of(block, (address & ~kRankBits) | (rank << kRankShift)), block, thread, event);
    }
  }
  ++commons_.changes;
  poller_of(block, thread).failures = 0;
  block.threads().release(thread, {state});
  return true;
}

void Waits::arrive_at(const Key& key, BlockReplayer& block, std::uint32_t thread, const Event& event) {
  const auto found = mbarriers_.find(key);
  if (key.first == ~0U) give_up(event.sync, "it arrives at an mbarrier outside its cluster");
  // Setting it up wipes the arrival out.
  if (found == mbarriers_.end()) return used_too_early_[key].add(event);
  Mbarrier& mbarrier = found->second;
  const Sync::Kind kind = block.sync_of(thread).kind;
  const auto bytes = static_cast<std::int64_t>(operand(block, thread, kSyncBytes));
  if (kind != Sync::Kind::mbarrier_copy && mbarrier.may_be_full()) end_phase(key);
  const bool may_have_been_full = mbarrier.may_be_full();
  if (kind == Sync::Kind::mbarrier_copy) {
    mbarrier.pending_bytes -= bytes;
    mbarrier.has_copy_of_unknown_size |= block.threads().sync_of(thread).inputs[kSyncBytes] == kUndefined;
  } else {
    const std::uint32_t count = operand(block, thread, kSyncValue);
    if (count > mbarrier.pending) {
      give_up(event.sync, "an mbarrier gets more arrivals than it counts, which is undefined");
      return;
    }
    mbarrier.pending -= count;
    mbarrier.pending_bytes += bytes;
    if (kind == Sync::Kind::mbarrier_drop) mbarrier.count -= count;
  }
  mbarrier.contribute(order_, event);
  if (mbarrier.may_be_full() && !may_have_been_full) copies_in_flight_.push_back(key);
  if (mbarrier.is_full()) end_phase(key);
}

// Those who wait see it at once, so that they miss a phase only in a schedule that is meant to try that.
void Waits::end_phase(Key key) {
  mbarriers_.at(key).end_phase(order_);
  std::erase(copies_in_flight_, key);
  ++commons_.changes;
  for (const auto& [block, thread] : std::exchange(parked_[key], {})) {
    poller_of(*block, thread).is_parked = false;
    act(*block, thread);
  }
}

bool Waits::lacks_an_mbarrier() {
  if (used_too_early_.empty()) return false;
  give_up(used_too_early_.begin()->second.events.front().sync, "it uses an mbarrier that the replay never saw set up");
  return true;
}

bool Waits::end_a_copy() {
  if (copies_in_flight_.empty()) return false;
  end_phase(copies_in_flight_.front());
  return true;
}

bool Waits::test(BlockReplayer& block, std::uint32_t thread) {
  const Key key = key_of(block, operand(block, thread, kSyncAddress));
  const auto found = mbarriers_.find(key);
  if (found == mbarriers_.end()) used_too_early_[key].add(order_.step(block.warp_of(thread), block.id_of(thread)));
  if (found == mbarriers_.end() || !found->second.is_over(operand(block, thread, kSyncValue))) {
    if (fail(block, thread)) return true;
    parked_[key].emplace_back(&block, thread);
    return false;
  }
  found->second.pass(order_, order_.step(block.warp_of(thread), block.id_of(thread)));
  poller_of(block, thread).failures = 0;
  block.threads().release(thread, {1});
  return true;
}

bool Waits::use_cluster_barrier(BlockReplayer& block, std::uint32_t thread) {
  ClusterBarrier& barrier = cluster_barriers_[block.threads().seat().index / cluster_size_];
  std::uint64_t& arrivals = poller_of(block, thread).cluster_arrivals;
  if (block.sync_of(thread).kind == Sync::Kind::cluster_arrive) {
    if (arrivals > barrier.generation)
      return give_up(block.id_of(thread), "it arrives twice at the cluster barrier without a wait, which is undefined");
    ++arrivals;
    order_.arrive(order_.step(block.warp_of(thread), block.id_of(thread)), barrier.current);
  } else if (arrivals > barrier.generation) {
    return false;
  } else if (arrivals == 0) {
    return give_up(block.id_of(thread), "it waits at the cluster barrier without an arrival, which is undefined");
  } else {
    order_.pass(block.warp_of(thread), barrier.previous);
  }
  ++commons_.changes;
  block.threads().release(thread);
  return true;
}

// Threads that have left do not count.
std::vector<std::uint32_t> Waits::late_for_cluster_barrier(std::uint32_t cluster, std::uint32_t* threads) const {
  std::vector<std::uint32_t> warps;
  for (std::uint32_t rank = 0; rank < cluster_size_; ++rank) {
    const BlockReplayer& block = blocks_[(cluster * cluster_size_) + rank];
    for (std::uint32_t thread = 0; thread < block.threads().size(); ++thread) {
      if (block.threads().state_of(thread) == Threads::State::exited ||
          pollers_[index_of(block, thread)].cluster_arrivals > cluster_barriers_[cluster].generation)
        continue;
      if (warps.empty() || warps.back() != block.warp_of(thread)) warps.push_back(block.warp_of(thread));
      if (threads != nullptr) ++*threads;
    }
  }
  return warps;
}

bool Waits::open_cluster_barriers() {
  if (!slice_.has_cluster_barrier) return false;
  bool any = false;
  for (std::uint32_t cluster = 0; cluster < cluster_barriers_.size(); ++cluster) {
    ClusterBarrier& barrier = cluster_barriers_[cluster];
    const std::size_t threads = pollers_.size() / cluster_barriers_.size();
    const auto has_arrived = [&](const Poller& poller) { return poller.cluster_arrivals > barrier.generation; };
    if (std::ranges::none_of(std::span(pollers_).subspan(cluster * threads, threads), has_arrived) ||
        !late_for_cluster_barrier(cluster).empty())
      continue;
    barrier = {.generation = barrier.generation + 1, .previous = std::move(barrier.current)};
    any = true;
  }
  return any;
}

// For each thread of one warp. A warp that has left is taken to have given all of its own back.
std::int64_t Waits::free_registers(const BlockReplayer& block) const {
  std::int64_t free = std::int64_t{slice_.kernel.registers_per_thread} * block.warps();
  for (std::uint32_t warp = 0; warp < block.warps(); ++warp) {
    const Group lanes = block.lanes_of(warp);
    if (block.select(lanes, Threads::State::exited).size() < lanes.size())
      free -= registers_[block.first_warp() + warp];
  }
  return free;
}

bool Waits::set_registers(BlockReplayer& block, std::uint32_t thread) {
  std::uint32_t& own = registers_[block.warp_of(thread)];
  const std::uint32_t wanted = operand(block, thread, kSyncValue);
  // The assembler drops setmaxnreg from a kernel that has no bound on its registers.
  if (slice_.kernel.registers_per_thread != 0 && wanted > own) {
    if (thread % kWarpSize != 0 || wanted - own > free_registers(block)) return false;
  }
  own = wanted;
  block.threads().release(thread, {1});
  return true;
}

bool Waits::spin(BlockReplayer& block, std::uint32_t thread) {
  const Value value = block.threads().input_of(thread, kSyncValue);
  Poller& poller = poller_of(block, thread);
  if (value.is_assumed && !doubt_) doubt_ = {block.id_of(thread), kSpinsOnUnknownMemory};
  if (std::exchange(poller.last_value, value.bits) == value.bits && !value.is_assumed) return fail(block, thread);
  poller.failures = 0;
  block.threads().release(thread);
  return true;
}

std::vector<std::uint32_t> Waits::describe_wait(const BlockReplayer& block, std::uint32_t thread, Party& party) const {
  const Threads& threads = block.threads();
  const Sync::Kind kind = block.sync_of(thread).kind;
  if (kind == Sync::Kind::spin) party.value = threads.input_of(thread, kSyncValue).bits;
  if (kind == Sync::Kind::set_registers) {
    party.wanted = threads.input_of(thread, kSyncValue).bits;
    party.missing = party.wanted - registers_[block.warp_of(thread)] - free_registers(block);
  }
  if (kind == Sync::Kind::cluster_wait) {
    const std::uint32_t cluster = threads.seat().index / cluster_size_;
    party.phase = cluster_barriers_[cluster].generation;
    party.awaited = late_for_cluster_barrier(cluster, &party.missing);
  }
  if (kind != Sync::Kind::mbarrier_test) return {};
  const Mbarrier& mbarrier = mbarriers_.at(key_of(block, threads.input_of(thread, kSyncAddress).bits));
  party.phase = mbarrier.phase;
  party.wanted = mbarrier.count;
  party.missing = mbarrier.pending;
  party.missing_bytes = mbarrier.has_copy_of_unknown_size ? 0 : mbarrier.pending_bytes;
  for (const Event& event : mbarrier.previous.events) {
    if (mbarrier.phase > 0 && std::ranges::count(mbarrier.current.events, event.warp, &Event::warp) == 0)
      party.awaited.push_back(event.warp);
  }
  std::ranges::sort(party.awaited);
  return mbarrier.history;
}

}  // namespace whyhang::barrier
