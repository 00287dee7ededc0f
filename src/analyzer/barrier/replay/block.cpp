// Threads run until they wait. A warp operation completes when the lanes of its mask are all there. A block barrier
// works as on the hardware: a warp checks in once all its living lanes wait at that id, and the barrier opens at its
// count, or else when every living warp has checked in. What the language forbids is recorded as a fault and then let
// through, so the replay also learns whether the block would go on to hang.

#include "analyzer/barrier/replay/block.h"

#include <algorithm>
#include <map>
#include <utility>

#include "analyzer/barrier/ir/arithmetic.h"

namespace whyhang::barrier {
namespace {

using Group = std::vector<std::uint32_t>;  // threads, in ascending order
using State = Threads::State;

constexpr int kRoundsPerWarp = 256;

Value identity_of(Op combine, unsigned width) {
  const std::uint64_t ones = low_bits(~0ULL, width);
  switch (combine) {
    case Op::add:
    case Op::float_add:
    case Op::bit_or:
    case Op::bit_xor:
    case Op::max_unsigned: return {0};
    case Op::multiply: return {1};
    case Op::bit_and:
    case Op::min_unsigned: return {ones};
    case Op::min_signed: return {ones >> 1U};
    case Op::max_signed: return {(ones >> 1U) + 1};
    default: return {0, true};
  }
}

class BlockReplayer {
 public:
  BlockReplayer(const Slice& slice, const Setting& setting, const Dimensions& block_id, std::int64_t& steps_left)
      : slice_(slice),
        setting_(setting),
        block_id_(block_id),
        steps_left_(steps_left),
        threads_(slice, setting, block_id, steps_left),
        is_checked_in_((threads_.size() + setting.warp_size - 1) / setting.warp_size) {
    replay_.reached.resize(slice.kernel.syncs.size());
  }

  BlockReplay run() {
    replay_.end = run_to_end();
    replay_.has_assumed = threads_.has_assumed();
    replay_.has_guessed = threads_.has_guessed();
    for (BlockId id = 0; id < slice_.blocks.size(); ++id) replay_.decisions.push_back(threads_.decision_of(0, id));
    for (Fault& fault : replay_.faults) {
      fault.stays_stuck = replay_.end == BlockReplay::End::stuck;
      fault.loses_whole_warp = loses_whole_warp_;
    }
    return std::move(replay_);
  }

 private:
  struct Barrier {
    std::uint32_t arrivals = 0;  // in threads, by whole warps
    std::uint32_t count = 0;     // zero for all
    std::vector<std::uint32_t> waiting_warps;
  };

  BlockReplay::End run_to_end() {
    while (true) {
      bool moved = false;
      for (std::uint32_t warp = 0; warp < is_checked_in_.size(); ++warp) {
        if (!is_checked_in_[warp]) moved |= advance(warp);
      }
      if (threads_.has_trapped()) return BlockReplay::End::trapped;
      if (steps_left_ <= 0) return BlockReplay::End::out_of_steps;
      steps_left_ -= static_cast<std::int64_t>(is_checked_in_.size());
      if (open_full_barriers() || moved) continue;
      if (select(all(), State::waiting).empty()) return BlockReplay::End::finished;
      if (!explain_standstill()) return BlockReplay::End::stuck;
    }
  }

  bool is_ptx() const { return slice_.kernel.language == Language::ptx; }
  SyncId id_of(std::uint32_t thread) const { return threads_.sync_of(thread).detail; }
  const Sync& sync_of(std::uint32_t thread) const { return slice_.kernel.syncs[id_of(thread)]; }
  std::uint32_t barrier_id_of(std::uint32_t thread) const { return threads_.input_of(thread, kSyncMaskOrId).bits; }

  bool waits_in_warp(std::uint32_t thread) const {
    return threads_.state_of(thread) == State::waiting && sync_of(thread).scope == Scope::warp;
  }

  Group range(std::uint32_t first, std::uint32_t count) const {
    Group group(std::min(count, threads_.size() - first));
    for (std::uint32_t& thread : group) thread = first++;
    return group;
  }

  Group all() const { return range(0, threads_.size()); }
  Group lanes_of(std::uint32_t warp) const { return range(warp * setting_.warp_size, setting_.warp_size); }

  Group select(Group group, State state) const {
    std::erase_if(group, [&](std::uint32_t thread) { return threads_.state_of(thread) != state; });
    return group;
  }

  bool are_at_one_sync(const Group& waiting) const {
    return std::ranges::all_of(waiting, [&](std::uint32_t thread) { return id_of(thread) == id_of(waiting.front()); });
  }

  bool must_be_at_one_sync(const Group& waiting) const {
    return std::ranges::any_of(waiting, [&](std::uint32_t thread) { return sync_of(thread).aligned; });
  }

  // Returns whether any thread moved.
  bool advance(std::uint32_t warp) {
    const Group lanes = lanes_of(warp);
    bool moved = false;
    for (int round = 0; round < kRoundsPerWarp && steps_left_ > 0; ++round) {
      for (const std::uint32_t lane : lanes) {
        if (threads_.state_of(lane) != State::running) continue;
        threads_.run(lane);
        moved = true;
      }
      bool released = false;
      for (const std::uint32_t lane : lanes) released |= waits_in_warp(lane) && try_warp_operation(lane, lanes);
      moved |= released;
      if (!released) break;
    }
    return check_in(warp, lanes) || moved;
  }

  std::uint32_t mask_of(std::uint32_t thread) const { return threads_.input_of(thread, kSyncMaskOrId).bits; }

  // Whether this thread's warp operation waits for that lane.
  bool is_member(std::uint32_t thread, std::uint32_t lane) const {
    return !is_ptx() || ((mask_of(thread) >> (lane % kWarpSize)) & 1U) != 0;
  }

  Group members_for(std::uint32_t thread, Group lanes) const {
    std::erase_if(lanes, [&](std::uint32_t lane) { return !is_member(thread, lane); });
    return lanes;
  }

  bool makes_same_call(std::uint32_t thread, std::uint32_t other) const {
    if (!waits_in_warp(other)) return false;
    if (!is_ptx()) return id_of(thread) == id_of(other);
    return mask_of(thread) == mask_of(other) &&
           (id_of(thread) == id_of(other) || sync_of(thread).name == sync_of(other).name);
  }

  bool try_warp_operation(std::uint32_t thread, const Group& lanes) {
    replay_.reached[id_of(thread)] = true;
    // A mask from __activemask() names whoever happens to be there, so it waits for nobody.
    const bool is_mask_unknown = threads_.input_of(thread, kSyncMaskOrId).is_assumed;
    if (is_mask_unknown || !is_member(thread, thread)) {
      if (!is_mask_unknown) record_outside_mask(thread, lanes);
      threads_.release(thread, guess_value(setting_.guess, 0));
      return true;
    }
    const auto is_ready = [&](std::uint32_t lane) {
      return !is_member(thread, lane) || threads_.state_of(lane) == State::exited || makes_same_call(thread, lane);
    };
    if (!std::ranges::all_of(lanes, is_ready)) return false;
    const Group members = members_for(thread, lanes);
    const Group present = select(members, State::waiting);
    if (!is_ptx() && present.size() < members.size())
      record(Fault::Kind::exit, present, select(members, State::exited));
    exchange_and_release(present, lanes.front());
    return true;
  }

  void record_outside_mask(std::uint32_t thread, const Group& lanes) {
    if (find_fault(Fault::Kind::outside_mask, Scope::warp) != nullptr) return;
    Group unnamed = lanes;
    std::erase_if(unnamed,
                  [&](std::uint32_t lane) { return !makes_same_call(thread, lane) || is_member(thread, lane); });
    record(Fault::Kind::outside_mask, unnamed, unnamed).arrived = members_for(thread, lanes).size();
  }

  bool check_in(std::uint32_t warp, const Group& lanes) {
    const Group waiting = select(lanes, State::waiting);
    if (waiting.empty() || !select(lanes, State::running).empty()) return false;
    const std::uint32_t first = waiting.front();
    const auto is_with_first = [&](std::uint32_t lane) {
      return !waits_in_warp(lane) && barrier_id_of(lane) == barrier_id_of(first);
    };
    if (!std::ranges::all_of(waiting, is_with_first)) return false;
    for (const std::uint32_t lane : waiting) replay_.reached[id_of(lane)] = true;
    has_split_warp_ |= !are_at_one_sync(waiting) && must_be_at_one_sync(waiting);
    Barrier& barrier = barriers_[barrier_id_of(first)];
    has_guessed_barrier_ |=
        threads_.input_of(first, kSyncMaskOrId).is_assumed || threads_.input_of(first, kSyncCount).is_assumed;
    barrier.arrivals += setting_.warp_size;
    barrier.count = threads_.input_of(first, kSyncCount).bits;
    if (barrier.count != 0 && std::exchange(has_split_warp_, false)) record_split(Fault::Kind::split_warp, waiting);
    if (sync_of(first).waits) {
      barrier.waiting_warps.push_back(warp);
      is_checked_in_[warp] = true;
    } else {
      for (const std::uint32_t lane : waiting) threads_.release(lane);
    }
    if (barrier.count != 0 && barrier.arrivals >= barrier.count) open(barrier);
    return true;
  }

  Group threads_at(Barrier& barrier) const {
    std::ranges::sort(barrier.waiting_warps);
    Group group;
    for (const std::uint32_t warp : barrier.waiting_warps) {
      const Group lanes = select(lanes_of(warp), State::waiting);
      group.insert(group.end(), lanes.begin(), lanes.end());
    }
    return group;
  }

  void open(Barrier& barrier) {
    const Group group = threads_at(barrier);
    for (const std::uint32_t warp : barrier.waiting_warps) is_checked_in_[warp] = false;
    barrier = {};
    if (group.empty()) return;
    if (sync_of(group.front()).scope == Scope::grid) replay_.grid_syncs.push_back(id_of(group.front()));
    exchange_and_release(group, 0);
  }

  bool open_full_barriers() {
    for (auto& [id, barrier] : barriers_) {
      if (barrier.count != 0 || barrier.waiting_warps.empty()) continue;
      const Group present = threads_at(barrier);
      const Group exited = present.size() == threads_.size() ? Group() : select(all(), State::exited);
      if (present.size() + exited.size() < threads_.size()) continue;
      if (!are_at_one_sync(present) && must_be_at_one_sync(present)) {
        record_split(std::exchange(has_split_warp_, false) ? Fault::Kind::split_warp : Fault::Kind::split_block,
                     present);
      } else if (!exited.empty()) {
        record(Fault::Kind::exit, present, exited);
      }
      loses_whole_warp_ |= barrier.waiting_warps.size() < is_checked_in_.size();
      open(barrier);
      return true;
    }
    return false;
  }

  // Nothing can move. Returns whether the replay goes on all the same.
  bool explain_standstill() {
    const Group waiting = select(all(), State::waiting);
    const auto in_warp = std::ranges::find_if(waiting, [&](std::uint32_t thread) { return waits_in_warp(thread); });
    if (in_warp != waiting.end()) return explain_warp_standstill(*in_warp);
    for (std::uint32_t warp = 0; warp < is_checked_in_.size(); ++warp) {
      const Group lanes = select(lanes_of(warp), State::waiting);
      if (is_checked_in_[warp] || lanes.empty()) continue;
      record_split(Fault::Kind::split_warp, lanes);
      return false;
    }
    for (auto& [id, barrier] : barriers_) {
      if (barrier.count == 0 || barrier.waiting_warps.empty()) continue;
      const Group present = threads_at(barrier);
      Group others = all();
      std::erase_if(others, [&](std::uint32_t thread) { return std::ranges::binary_search(present, thread); });
      WHYHANG_ASSERT(barrier.arrivals < barrier.count);
      Fault& fault = record(Fault::Kind::too_few, present, others);
      fault.arrived = barrier.arrivals;
      fault.absent = barrier.count - barrier.arrivals;
      return false;
    }
    record_split(Fault::Kind::split_block, waiting);
    return false;
  }

  // A sub-group runs in lockstep, so there the lanes go on with wrong values. On NVIDIA they wait for ever.
  bool explain_warp_standstill(std::uint32_t thread) {
    const Group lanes = lanes_of(thread / setting_.warp_size);
    for (const std::uint32_t lane : lanes) {
      if (waits_in_warp(lane) && comes_before(id_of(lane), id_of(thread))) thread = lane;
    }
    Group present;
    Group absent;
    for (const std::uint32_t lane : select(members_for(thread, lanes), State::waiting)) {
      (makes_same_call(thread, lane) ? present : absent).push_back(lane);
    }
    record(Fault::Kind::split_warp, present, absent);
    if (!is_ptx()) exchange_and_release(present, lanes.front());
    return !is_ptx();
  }

  // Whether threads at the first sync have yet to come to the second, so that those at the second have skipped it.
  bool comes_before(SyncId first, SyncId second) const {
    const auto leads_to = [&](SyncId from, SyncId to) {
      BlockId block = slice_.block_of_sync[from];
      while (block < slice_.blocks.size() && block != slice_.block_of_sync[to]) block = slice_.control.rejoin[block];
      return block < slice_.blocks.size();
    };
    return leads_to(first, second) == leads_to(second, first) ? first < second : leads_to(first, second);
  }

  void record_split(Fault::Kind kind, const Group& waiting) {
    if (find_fault(kind, Scope::block) != nullptr) return;
    SyncId skipped = id_of(waiting.front());
    for (const std::uint32_t thread : waiting) {
      if (id_of(thread) != skipped && comes_before(id_of(thread), skipped)) skipped = id_of(thread);
    }
    Group present;
    Group absent;
    for (const std::uint32_t thread : waiting) (id_of(thread) == skipped ? present : absent).push_back(thread);
    record(kind, present, absent);
  }

  Fault* find_fault(Fault::Kind kind, Scope scope) {
    const auto found = std::ranges::find_if(replay_.faults, [&](const Fault& fault) {
      return fault.kind == kind && (slice_.kernel.syncs[fault.sync].scope == Scope::warp) == (scope == Scope::warp);
    });
    return found == replay_.faults.end() ? nullptr : &*found;
  }

  Fault& record(Fault::Kind kind, const Group& present, const Group& absent) {
    WHYHANG_ASSERT(!present.empty() && std::ranges::is_sorted(present));
    if (Fault* known = find_fault(kind, sync_of(present.front()).scope)) return *known;
    Fault fault{.kind = kind,
                .sync = id_of(present.front()),
                .block = block_id_,
                .arrived = static_cast<std::uint32_t>(present.size()),
                .absent = static_cast<std::uint32_t>(absent.size()),
                .first_absent = absent.empty() ? 0 : absent.front(),
                .rests_on_guess = threads_.has_guessed()};
    if (!absent.empty() && kind != Fault::Kind::outside_mask) {
      if (threads_.state_of(absent.front()) == State::waiting) fault.elsewhere = id_of(absent.front());
      // A neighbour in the same warp has the least else to differ by.
      const auto after = std::ranges::upper_bound(present, absent.front());
      find_parting(fault, after == present.begin() ? *after : *std::prev(after), absent.front());
    }
    if (kind == Fault::Kind::too_few) fault.rests_on_guess = threads_.has_assumed();
    fault.rests_on_guess |= has_guessed_barrier_;
    return replay_.faults.emplace_back(fault);
  }

  // The latest branch that decides about either sync and that the two threads last took differently. If they parted
  // over what should be the same for both, the kernel has a race, and this order of the threads was itself a guess.
  void find_parting(Fault& fault, std::uint32_t present, std::uint32_t absent) const {
    std::vector<BlockId> blocks{slice_.block_of_sync[fault.sync]};
    if (fault.elsewhere) blocks.push_back(slice_.block_of_sync[*fault.elsewhere]);
    const std::vector<bool> decides = slice_.control.deciders_of(blocks);
    const Scope together = present / setting_.warp_size == absent / setting_.warp_size ? Scope::warp : Scope::block;
    std::uint32_t latest = 0;
    bool is_doubtful = false;
    bool has_race = false;
    for (BlockId id = 0; id < decides.size(); ++id) {
      const Decision ours = threads_.decision_of(present, id);
      const Decision theirs = threads_.decision_of(absent, id);
      if (!decides[id] || ours.time == 0 || theirs.time == 0 || ours.was_taken == theirs.was_taken) continue;
      // In `row >= batch || length == 0` only those that stay rest on a guess, and any data that keeps one will do.
      is_doubtful |= threads_.knows_part_of_an_array() ? ours.was_assumed || theirs.was_assumed
                                                       : ours.was_assumed && theirs.was_assumed;
      const bool should_agree = slice_.branch_scopes[id] <= together;
      has_race |= should_agree;
      if (theirs.time < latest || should_agree) continue;
      latest = theirs.time;
      fault.branch = id;
    }
    fault.rests_on_guess = fault.branch ? is_doubtful : fault.rests_on_guess || has_race;
  }

  Value combine(const Sync& sync, unsigned width, Value a, Value b) const {
    return {compute(sync.combine, width, 0, a.bits, b.bits), a.is_assumed || b.is_assumed};
  }

  // The lanes whose value is this one.
  Value lanes_with(const Group& group, std::uint64_t bits, unsigned width) const {
    Value lanes;
    for (const std::uint32_t thread : group) {
      const Value value = threads_.input_of(thread, kSyncValue);
      if (low_bits(value.bits ^ bits, width) == 0) lanes.bits |= 1ULL << (thread % kWarpSize);
      lanes.is_assumed |= value.is_assumed;
    }
    return lanes;
  }

  Value read_lane(const Group& group, std::uint32_t thread, std::uint32_t first_lane) const {
    const Value lane = threads_.input_of(thread, kSyncLane);
    const std::uint32_t source = first_lane + static_cast<std::uint32_t>(lane.bits);
    if (!std::ranges::binary_search(group, source)) return guess_value(setting_.guess, 0);
    const Value value = threads_.input_of(source, kSyncValue);
    return {value.bits, value.is_assumed || lane.is_assumed};
  }

  void exchange_and_release(const Group& group, std::uint32_t first_lane) {
    WHYHANG_ASSERT(!group.empty());
    ++replay_.syncs_passed;
    const Sync& sync = sync_of(group.front());
    const unsigned width = threads_.sync_of(group.front()).width;
    const auto has_result = [&](std::uint32_t thread) { return threads_.sync_of(thread).result != kUndefined; };
    const Exchange exchange = std::ranges::any_of(group, has_result) ? sync.exchange : Exchange::none;
    std::vector<Value> results(group.size(), guess_value(setting_.guess, 0));
    Value total = identity_of(sync.combine, width);
    for (std::size_t index = 0; index < group.size() && exchange != Exchange::none; ++index) {
      const Value own = threads_.input_of(group[index], kSyncValue);
      if (exchange == Exchange::read_lane) results[index] = read_lane(group, group[index], first_lane);
      if (exchange == Exchange::ballot) results[index] = index == 0 ? lanes_with(group, 1, 1) : results[0];
      if (exchange == Exchange::match) results[index] = lanes_with(group, own.bits, width);
      if (exchange == Exchange::exclusive_scan) results[index] = total;
      total = index == 0 ? own : combine(sync, width, total, own);
      if (exchange == Exchange::inclusive_scan) results[index] = total;
    }
    for (std::size_t index = 0; index < group.size(); ++index) {
      threads_.release(group[index], exchange == Exchange::reduce ? total : results[index]);
    }
  }

  const Slice& slice_;
  const Setting& setting_;
  Dimensions block_id_;
  std::int64_t& steps_left_;
  Threads threads_;
  std::vector<bool> is_checked_in_;  // by warp
  std::map<std::uint32_t, Barrier> barriers_;
  bool has_guessed_barrier_ = false;  // its id or its count
  bool has_split_warp_ = false;
  bool loses_whole_warp_ = false;
  BlockReplay replay_;
};

}  // namespace

BlockReplay replay_block(const Slice& slice, const Setting& setting, const Dimensions& block_id,
                         std::int64_t& steps_left) {
  WHYHANG_ASSERT(slice.kernel.language == Language::ptx ? setting.warp_size == kWarpSize : setting.warp_size > 0);
  steps_left -= static_cast<std::int64_t>(Threads::cost_of(slice, setting));
  if (steps_left <= 0) return {.end = BlockReplay::End::out_of_steps};
  return BlockReplayer(slice, setting, block_id, steps_left).run();
}

}  // namespace whyhang::barrier
