#include "analyzer/barrier/replay/standstill.h"

#include <algorithm>
#include <set>

namespace whyhang::barrier {
namespace {

// Of several waits, the one that is least likely to be a mere consequence of another has the highest.
int weight_of(const Sync& sync, const Party& party) {
  switch (sync.kind) {
    case Sync::Kind::set_registers: return 5;
    case Sync::Kind::mbarrier_test: return party.missing == 0 ? 4 : party.missing < party.wanted ? 3 : 2;
    case Sync::Kind::spin: return 2;
    default: return 1;
  }
}

// Whether a thread that enters `from` can come to a barrier before the sides of the branch rejoin.
bool has_barrier_before_rejoin(const Slice& slice, BlockId branch, BlockId from) {
  std::set<BlockId> seen{slice.control.rejoin[branch], branch};
  for (std::vector<BlockId> pending{from}; !pending.empty();) {
    const BlockId id = pending.back();
    pending.pop_back();
    if (!seen.insert(id).second) continue;
    const Block& block = slice.blocks[id];
    for (const Instruction& instruction : block.code) {
      if (instruction.op != Op::sync) continue;
      const Sync& sync = slice.kernel.syncs[instruction.detail];
      if (sync.scope != Scope::warp && sync.kind != Sync::Kind::mbarrier_init) return true;
    }
    pending.insert(pending.end(), block.next.begin(), block.next.begin() + block.successor_count());
  }
  return false;
}

bool is_agreed_in_warp(const Threads& threads, std::uint32_t thread, BlockId branch) {
  const Decision own = threads.decision_of(thread, branch);
  const Decision other = threads.decision_of(std::min(thread ^ 1U, threads.size() - 1), branch);
  return other.time == 0 || (own.times_taken == other.times_taken && own.times_not_taken == other.times_not_taken);
}

// The latest branch with a barrier on one side at which the thread has ever taken the other. It must be one that whole
// warps agree on, and not the end of a loop.
std::optional<BlockId> find_last_skip(const Slice& slice, const Threads& threads, std::uint32_t thread) {
  std::optional<BlockId> latest;
  for (BlockId id = 0; id < slice.blocks.size(); ++id) {
    const Decision decision = threads.decision_of(thread, id);
    if (decision.time == 0 || !is_agreed_in_warp(threads, thread, id) ||
        std::ranges::count(slice.control.deciders[id], id) > 0)
      continue;
    if (latest && decision.time < threads.decision_of(thread, *latest).time) continue;
    const bool if_taken = has_barrier_before_rejoin(slice, id, slice.blocks[id].next[0]);
    if (if_taken == has_barrier_before_rejoin(slice, id, slice.blocks[id].next[1])) continue;
    if ((if_taken ? decision.times_not_taken : decision.times_taken) > 0) latest = id;
  }
  return latest;
}

bool waits_alone(const BlockReplayer& block, std::uint32_t thread) {
  return block.threads().state_of(thread) == Threads::State::waiting && block.sync_of(thread).is_per_thread();
}

}  // namespace

bool record_endless_wait(Blocks& blocks, const Waits& waits) {
  BlockReplayer* chosen = nullptr;
  SyncId sync = 0;
  Party party;
  std::vector<std::uint32_t> history;
  int heaviest = 0;
  std::uint32_t elsewhere = 0;
  for (BlockReplayer& block : blocks) {
    for (std::uint32_t warp = 0; warp < block.warps(); ++warp) {
      const Group lanes = block.lanes_of(warp);
      const auto thread = std::ranges::find_if(lanes, [&](std::uint32_t lane) { return waits_alone(block, lane); });
      if (thread == lanes.end()) {
        elsewhere += lanes.size();
        continue;
      }
      Party own;
      std::vector<std::uint32_t> own_history = waits.describe_wait(block, *thread, own);
      if (weight_of(block.sync_of(*thread), own) <= heaviest) continue;
      heaviest = weight_of(block.sync_of(*thread), own);
      chosen = &block;
      sync = block.id_of(*thread);
      party = std::move(own);
      history = std::move(own_history);
    }
  }
  if (chosen == nullptr) return false;
  Group present;
  Group others;
  Group awaited;
  for (const std::uint32_t thread : chosen->all()) {
    const bool is_present = waits_alone(*chosen, thread) && chosen->id_of(thread) == sync;
    (is_present ? present : others).push_back(thread);
    if (!is_present && std::ranges::binary_search(party.awaited, chosen->warp_of(thread))) awaited.push_back(thread);
  }
  const Sync::Kind kind = chosen->sync_of(present.front()).kind;
  // The lanes beside one that spins for its block are not those that it waits for.
  const bool awaits_other_blocks = kind == Sync::Kind::spin && blocks.size() > 1;
  Fault& fault = chosen->record(Fault::Kind::endless_wait, present,
                                awaits_other_blocks ? Group()
                                : awaited.empty()   ? others
                                                    : awaited);
  const bool counts_arrivals = kind == Sync::Kind::mbarrier_test || kind == Sync::Kind::cluster_wait;
  fault.absent = std::max(1U, counts_arrivals ? party.missing : elsewhere);
  fault.order = std::move(history);
  return true;
}

std::vector<Party> list_parties(const Slice& slice, const Blocks& blocks, const Waits& waits, SyncId first) {
  std::vector<Party> parties;
  for (const BlockReplayer& block : blocks) {
    for (std::uint32_t warp = 0; warp < block.warps(); ++warp) {
      const Group lanes = block.lanes_of(warp);
      const Group waiting = block.select(lanes, Threads::State::waiting);
      // Lanes that wait for another of their warp stand where that one does.
      const auto alone = std::ranges::find_if(waiting, [&](std::uint32_t lane) { return waits_alone(block, lane); });
      const std::uint32_t thread = alone != waiting.end() ? *alone : waiting.empty() ? lanes.front() : waiting.front();
      Party party{.sync = waiting.empty() ? std::nullopt : std::optional(block.id_of(thread))};
      if (alone != waiting.end()) {
        waits.describe_wait(block, thread, party);
      } else if (party.sync) {
        block.describe_wait(thread, party);
      }
      auto known = std::ranges::find_if(parties, [&](const Party& other) {
        return other.sync == party.sync && other.phase == party.phase && other.missing == party.missing;
      });
      if (known == parties.end()) {
        party.last_skip = find_last_skip(slice, block.threads(), thread);
        known = parties.insert(known, std::move(party));
      }
      known->warps.push_back(block.first_warp() + warp);
    }
  }
  std::stable_partition(parties.begin(), parties.end(), [&](const Party& party) { return party.sync == first; });
  return parties;
}

}  // namespace whyhang::barrier
