// Threads run until they wait. A warp operation completes when the lanes of its mask are all there. A block barrier
// works as on the hardware: a warp checks in once all its living lanes wait at that id, and the barrier opens at its
// count, or else when every living warp has checked in. What the language forbids is recorded as a fault and then let
// through, so the replay also learns whether the block would go on to hang.

#include "analyzer/barrier/replay/block.h"

#include <algorithm>
#include <map>
#include <utility>

#include "analyzer/barrier/replay/exchange.h"

namespace whyhang::barrier {
namespace {

constexpr int kRoundsPerWarp = 256;

}  // namespace

BlockReplayer::BlockReplayer(const Slice& slice, const Setting& setting, const Seat& seat, Commons& commons,
                             Order& order)
    : slice_(slice),
      setting_(setting),
      commons_(commons),
      steps_left_(commons.steps_left),
      order_(order),
      threads_(slice, setting, seat, commons),
      is_checked_in_(warps_in_block(setting)) {
  replay_.reached.resize(slice.kernel.syncs.size());
}

bool BlockReplayer::is_cuda() const { return slice_.kernel.language == Language::cuda; }
SyncId BlockReplayer::id_of(std::uint32_t thread) const { return threads_.sync_of(thread).detail; }
const Sync& BlockReplayer::sync_of(std::uint32_t thread) const { return slice_.kernel.syncs[id_of(thread)]; }
std::uint32_t BlockReplayer::barrier_id_of(std::uint32_t thread) const {
  return threads_.input_of(thread, kSyncMaskOrId).bits;
}

bool BlockReplayer::waits_in_warp(std::uint32_t thread) const {
  return threads_.state_of(thread) == State::waiting && sync_of(thread).scope == Scope::warp &&
         sync_of(thread).kind == Sync::Kind::barrier;
}

Group BlockReplayer::range(std::uint32_t first, std::uint32_t count) const {
  Group group(std::min(count, threads_.size() - first));
  for (std::uint32_t& thread : group) thread = first++;
  return group;
}

Group BlockReplayer::all() const { return range(0, threads_.size()); }
Group BlockReplayer::lanes_of(std::uint32_t warp) const { return range(warp * setting_.warp_size, setting_.warp_size); }

Group BlockReplayer::select(Group group, State state) const {
  std::erase_if(group, [&](std::uint32_t thread) { return threads_.state_of(thread) != state; });
  return group;
}

bool BlockReplayer::are_at_one_sync(const Group& waiting) const {
  return std::ranges::all_of(waiting, [&](std::uint32_t thread) { return id_of(thread) == id_of(waiting.front()); });
}

bool BlockReplayer::must_be_at_one_sync(const Group& waiting) const {
  return std::ranges::any_of(waiting, [&](std::uint32_t thread) { return sync_of(thread).aligned; });
}

bool BlockReplayer::advance(const ActAlone& act_alone) {
  bool moved = false;
  for (std::uint32_t warp = 0; warp < warps(); ++warp) {
    if (!is_checked_in_[warp]) moved |= advance_warp(warp, act_alone);
  }
  steps_left_ -= warps();
  return open_full_barriers() || moved;
}

bool BlockReplayer::advance_warp(std::uint32_t warp, const ActAlone& act_alone) {
  const Group lanes = lanes_of(warp);
  bool moved = false;
  for (int round = 0; round < kRoundsPerWarp && steps_left_ > 0; ++round) {
    moved |= threads_.run(lanes.front(), lanes.size());
    bool released = false;
    for (const std::uint32_t lane : lanes) {
      if (threads_.state_of(lane) != State::waiting) continue;
      released |=
          sync_of(lane).is_per_thread() ? act_alone(lane) : waits_in_warp(lane) && try_warp_operation(lane, lanes);
    }
    if (!released && slice_.kernel.is_machine_code) released = release_converged(lanes);
    moved |= released;
    if (!released) break;
  }
  return check_in(warp, lanes) || moved;
}

// Lanes that have parted come together again, so those that are furthest behind go first.
bool BlockReplayer::release_converged(const Group& lanes) {
  Group group;
  bool has_rival = false;
  for (const std::uint32_t lane : lanes) {
    if (threads_.state_of(lane) == State::running) return false;
    if (threads_.state_of(lane) == State::exited || sync_of(lane).kind != Sync::Kind::converged) continue;
    if (!group.empty() && id_of(lane) != id_of(group.front())) {
      has_rival = true;
      if (!comes_before(id_of(lane), id_of(group.front()))) continue;
      group.clear();
    }
    group.push_back(lane);
  }
  if (group.empty()) return false;
  barrier::exchange_and_release(threads_, sync_of(group.front()), group, lanes.front(), setting_.guess, has_rival);
  return true;
}

void BlockReplayer::exchange_and_release(const Group& group, std::uint32_t first_lane) {
  WHYHANG_ASSERT(!group.empty());
  ++replay_.syncs_passed;
  barrier::exchange_and_release(threads_, sync_of(group.front()), group, first_lane, setting_.guess);
}

std::uint32_t BlockReplayer::mask_of(std::uint32_t thread) const {
  return threads_.input_of(thread, kSyncMaskOrId).bits;
}

// Whether this thread's warp operation waits for that lane.
bool BlockReplayer::is_member(std::uint32_t thread, std::uint32_t lane) const {
  return !is_cuda() || ((mask_of(thread) >> (lane % kWarpSize)) & 1U) != 0;
}

Group BlockReplayer::members_for(std::uint32_t thread, Group lanes) const {
  std::erase_if(lanes, [&](std::uint32_t lane) { return !is_member(thread, lane); });
  return lanes;
}

bool BlockReplayer::makes_same_call(std::uint32_t thread, std::uint32_t other) const {
  if (!waits_in_warp(other)) return false;
  if (!is_cuda()) return id_of(thread) == id_of(other);
  return mask_of(thread) == mask_of(other) &&
         (id_of(thread) == id_of(other) || sync_of(thread).name == sync_of(other).name);
}

bool BlockReplayer::try_warp_operation(std::uint32_t thread, const Group& lanes) {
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
  if (!is_cuda() && present.size() < members.size()) record(Fault::Kind::exit, present, select(members, State::exited));
  exchange_and_release(present, lanes.front());
  return true;
}

void BlockReplayer::record_outside_mask(std::uint32_t thread, const Group& lanes) {
  if (find_fault(Fault::Kind::outside_mask, Scope::warp) != nullptr) return;
  Group unnamed = lanes;
  std::erase_if(unnamed, [&](std::uint32_t lane) { return !makes_same_call(thread, lane) || is_member(thread, lane); });
  record(Fault::Kind::outside_mask, unnamed, unnamed).arrived = members_for(thread, lanes).size();
}

bool BlockReplayer::check_in(std::uint32_t warp, const Group& lanes) {
  const Group waiting = select(lanes, State::waiting);
  if (waiting.empty() || !select(lanes, State::running).empty()) return false;
  const std::uint32_t first = waiting.front();
  const auto is_with_first = [&](std::uint32_t lane) {
    return sync_of(lane).scope != Scope::warp && !sync_of(lane).is_per_thread() &&
           barrier_id_of(lane) == barrier_id_of(first);
  };
  if (!std::ranges::all_of(waiting, is_with_first) || order_.is_held(first_warp() + warp)) return false;
  for (const std::uint32_t lane : waiting) replay_.reached[id_of(lane)] = true;
  has_split_warp_ |= !are_at_one_sync(waiting) && must_be_at_one_sync(waiting);
  Barrier& barrier = barriers_[barrier_id_of(first)];
  has_guessed_barrier_ |=
      threads_.input_of(first, kSyncMaskOrId).is_assumed || threads_.input_of(first, kSyncCount).is_assumed;
  const Event event = order_.step(first_warp() + warp, id_of(first));
  order_.expect_before(barrier.previous, event);
  order_.arrive(event, barrier.current);
  if (slice_.may_depend_on_order) barrier.history.push_back(event.warp);
  ++commons_.changes;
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

Group BlockReplayer::threads_at(Barrier& barrier) const {
  std::ranges::sort(barrier.waiting_warps);
  Group group;
  for (const std::uint32_t warp : barrier.waiting_warps) {
    const Group lanes = select(lanes_of(warp), State::waiting);
    group.insert(group.end(), lanes.begin(), lanes.end());
  }
  return group;
}

void BlockReplayer::open(Barrier& barrier) {
  const Group group = threads_at(barrier);
  for (const std::uint32_t warp : barrier.waiting_warps) {
    is_checked_in_[warp] = false;
    order_.pass(first_warp() + warp, barrier.current);
  }
  barrier = {.generation = barrier.generation + 1,
             .previous = std::move(barrier.current),
             .history = std::move(barrier.history)};
  if (group.empty()) return;
  if (sync_of(group.front()).scope == Scope::grid) replay_.grid_syncs.push_back(id_of(group.front()));
  exchange_and_release(group, 0);
}

bool BlockReplayer::open_full_barriers() {
  for (auto& [id, barrier] : barriers_) {
    if (barrier.count != 0 || barrier.waiting_warps.empty()) continue;
    const Group present = threads_at(barrier);
    const Group exited = present.size() == threads_.size() ? Group() : select(all(), State::exited);
    if (present.size() + exited.size() < threads_.size()) continue;
    if (!are_at_one_sync(present) && must_be_at_one_sync(present)) {
      record_split(std::exchange(has_split_warp_, false) ? Fault::Kind::split_warp : Fault::Kind::split_block, present);
    } else if (!exited.empty()) {
      record(Fault::Kind::exit, present, exited);
    }
    loses_whole_warp_ |= barrier.waiting_warps.size() < is_checked_in_.size();
    open(barrier);
    return true;
  }
  return false;
}

bool BlockReplayer::explain_standstill() {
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
    fault.order = barrier.history;
    return false;
  }
  record_split(Fault::Kind::split_block, waiting);
  return false;
}

void BlockReplayer::describe_wait(std::uint32_t thread, Party& party) const {
  const auto found = barriers_.find(barrier_id_of(thread));
  if (sync_of(thread).scope == Scope::warp || found == barriers_.end() || found->second.count == 0) return;
  party.phase = found->second.generation;
  party.wanted = found->second.count;
  party.missing = found->second.count - found->second.arrivals;
}

BlockReplay BlockReplayer::finish(bool is_stuck) {
  replay_.has_assumed = threads_.has_assumed();
  replay_.has_guessed = threads_.has_guessed();
  for (BlockId id = 0; id < slice_.blocks.size(); ++id) replay_.decisions.push_back(threads_.decision_of(0, id));
  for (Fault& fault : replay_.faults) {
    fault.stays_stuck = is_stuck;
    fault.loses_whole_warp = loses_whole_warp_;
  }
  // A compiler may copy a barrier into both sides of a branch. Then every warp still passes as many as the others.
  if (slice_.kernel.is_machine_code && !is_stuck && !loses_whole_warp_)
    std::erase_if(replay_.faults, [](const Fault& fault) { return fault.kind == Fault::Kind::split_block; });
  return std::move(replay_);
}

// A sub-group runs in lockstep, so there the lanes go on with wrong values. On NVIDIA they wait for ever.
bool BlockReplayer::explain_warp_standstill(std::uint32_t thread) {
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
  if (!is_cuda()) exchange_and_release(present, lanes.front());
  return !is_cuda();
}

// Whether threads at the first sync have yet to come to the second, so that those at the second have skipped it.
bool BlockReplayer::comes_before(SyncId first, SyncId second) const {
  const auto leads_to = [&](SyncId from, SyncId to) {
    BlockId block = slice_.block_of_sync[from];
    while (block < slice_.blocks.size() && block != slice_.block_of_sync[to]) block = slice_.control.rejoin[block];
    return block < slice_.blocks.size();
  };
  return leads_to(first, second) == leads_to(second, first) ? first < second : leads_to(first, second);
}

void BlockReplayer::record_split(Fault::Kind kind, const Group& waiting) {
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

Fault* BlockReplayer::find_fault(Fault::Kind kind, Scope scope) {
  const auto found = std::ranges::find_if(replay_.faults, [&](const Fault& fault) {
    return fault.kind == kind && (slice_.kernel.syncs[fault.sync].scope == Scope::warp) == (scope == Scope::warp);
  });
  return found == replay_.faults.end() ? nullptr : &*found;
}

Fault& BlockReplayer::record(Fault::Kind kind, const Group& present, const Group& absent) {
  WHYHANG_ASSERT(!present.empty() && std::ranges::is_sorted(present));
  if (Fault* known = find_fault(kind, sync_of(present.front()).scope)) return *known;
  Fault fault{.kind = kind,
              .sync = id_of(present.front()),
              .block = threads_.seat().block_id,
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
  if (fault.is_short_of_arrivals()) fault.rests_on_guess = threads_.has_assumed();
  fault.rests_on_guess |= has_guessed_barrier_;
  return replay_.faults.emplace_back(std::move(fault));
}

// The latest branch that decides about either sync and that the two threads last took differently. If they parted
// over what should be the same for both, the kernel has a race, and this order of the threads was itself a guess.
void BlockReplayer::find_parting(Fault& fault, std::uint32_t present, std::uint32_t absent) const {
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

}  // namespace whyhang::barrier
