// NCCL's log marks no end. So the log of a rank that stopped making calls looks like one that was cut short.
// A CPU runs ahead of its device, but rarely by whole steps. So a log may be cut short if a peer went on making the
// same call over and over, and it is if a peer closed the communicator in good order.
#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <tuple>
#include <unordered_map>

#include "analyzer/ingest/logs/nccl_log.h"

namespace whyhang {
namespace {

constexpr std::size_t kMaxStepsAhead = 3;

// One side's calls, among the collectives of a communicator or the transfers from one member to another.
struct CallsOfSide {
  const LoggedDevice* device = nullptr;
  const SeenGroup* group = nullptr;
  std::vector<std::size_t> calls;  // among the device's

  std::size_t count() const { return calls.size(); }
};

// A communicator, and for transfers their sender and receiver.
using SequenceName = std::tuple<std::string_view, std::int32_t, std::int32_t>;
using Sides = std::map<MemberRank, CallsOfSide>;
using Sequences = std::map<SequenceName, Sides>;
using LoggedDevices = std::set<const LoggedDevice*>;

Sequences list_sequences(std::span<const LoggedDevice> devices) {
  Sequences sequences;
  const auto collectives_of = [&](const SeenGroup& group) -> Sides& {
    return sequences[{group.key, trace::kNoPeer, trace::kNoPeer}];
  };
  for (const LoggedDevice& logged : devices) {
    for (const SeenGroup& group : logged.observation.groups) collectives_of(group)[*group.place] = {&logged, &group};
  }
  for (const LoggedDevice& logged : devices) {
    WHYHANG_ASSERT(logged.call_hashes.size() == logged.observation.calls.size());
    for (std::size_t index = 0; index < logged.call_hashes.size(); ++index) {
      const SeenCall& call = logged.observation.calls[index];
      const SeenGroup& group = logged.observation.groups[call.group];
      Sides* sides = &collectives_of(group);
      if (call.is_transfer()) {
        const auto peer = sides->find(MemberRank{call.signature.peer});
        if (peer == sides->end()) continue;
        const auto own = static_cast<std::int32_t>(*group.place);
        sides = &sequences[call.signature.operation == trace::Operation::send
                               ? SequenceName{group.key, own, call.signature.peer}
                               : SequenceName{group.key, call.signature.peer, own}];
        sides->try_emplace(peer->first, CallsOfSide{peer->second.device, peer->second.group});
      }
      CallsOfSide& side = sides->try_emplace(*group.place, CallsOfSide{&logged, &group}).first->second;
      if (side.device == &logged) side.calls.push_back(index);
    }
  }
  return sequences;
}

// A side with fewer calls than this is more steps behind than a CPU gets ahead.
std::size_t fewest_calls_within_reach(const CallsOfSide& front) {
  std::unordered_map<std::uint32_t, std::size_t> repeats;
  std::size_t count = front.count();
  while (count > 0 && ++repeats[front.device->call_hashes[front.calls[count - 1]]] <= kMaxStepsAhead) --count;
  return count;
}

// Lines that are mixed in one file end together.
bool are_interleaved(const LoggedDevice& left, const LoggedDevice& right) {
  return left.first_line < right.last_line && right.first_line < left.last_line;
}

bool disagrees_with(const CallsOfSide& side, const CallsOfSide& front) {
  return !std::equal(side.calls.begin(), side.calls.end(), front.calls.begin(),
                     [&](std::size_t own, std::size_t other) {
                       const SeenCall& call = side.device->observation.calls[own];
                       return call.is_transfer() || call.signature == front.device->observation.calls[other].signature;
                     });
}

struct Laggards {
  LoggedDevices far_behind;
  LoggedDevices cut_short;
  LoggedDevices at_a_mismatch;  // which stands whatever was lost after it

  void add(const Sides& sides) {
    const auto all = sides | std::views::values;
    const CallsOfSide& front = *std::ranges::max_element(all, {}, &CallsOfSide::count);
    const std::size_t within_reach = fewest_calls_within_reach(front);
    std::map<std::string_view, const LoggedDevice*> fronts_by_file;
    for (const CallsOfSide& side : all) {
      if (side.count() >= within_reach) fronts_by_file[side.device->observation.origin] = side.device;
    }
    for (const CallsOfSide& side : all) {
      const LoggedDevice& logged = *side.device;
      if (side.count() == front.count() || logged.last_line == logged.line_of_last_closing) continue;
      const auto peer = fronts_by_file.find(logged.observation.origin);
      const bool ends_with_a_peer = peer != fronts_by_file.end() && are_interleaved(logged, *peer->second);
      if (side.count() < within_reach && !ends_with_a_peer) far_behind.insert(&logged);
      if (logged.is_torn || front.group->state == trace::CommunicatorState::closed) cut_short.insert(&logged);
      if (disagrees_with(side, front)) at_a_mismatch.insert(&logged);
    }
  }
};

// One that waits for a rank with a whole log has a reason to be behind.
LoggedDevices without_those_that_wait(const LoggedDevices& far_behind, const Sequences& sequences) {
  LoggedDevices idle = far_behind;
  for (const auto& [name, sides] : sequences) {
    std::size_t fewest = SIZE_MAX;
    for (const auto& [place, side] : sides) {
      if (!far_behind.contains(side.device)) fewest = std::min(fewest, side.count());
    }
    for (const auto& [place, side] : sides) {
      if (side.count() > fewest) idle.erase(side.device);
    }
  }
  return idle;
}

std::size_t count_groups_of_all(const LoggedDevice& logged, std::int32_t world_size, bool only_finished) {
  std::size_t count = 0;
  for (std::size_t group = 0; group < logged.is_initialised.size(); ++group) {
    if (logged.observation.groups[group].size == world_size && (logged.is_initialised[group] || !only_finished))
      ++count;
  }
  return count;
}

}  // namespace

std::vector<bool> find_logs_cut_short(std::span<const LoggedDevice> devices, std::int32_t world_size) {
  const Sequences sequences = list_sequences(devices);
  Laggards laggards;
  for (const auto& [name, sides] : sequences) laggards.add(sides);
  laggards.cut_short.merge(without_those_that_wait(laggards.far_behind, sequences));
  // No member finishes the creation of a communicator before all have begun it.
  std::size_t created = 0;
  for (const LoggedDevice& logged : devices) created = std::max(created, count_groups_of_all(logged, world_size, true));
  std::vector<bool> is_cut;
  is_cut.reserve(devices.size());
  for (const LoggedDevice& logged : devices) {
    is_cut.push_back(
        !laggards.at_a_mismatch.contains(&logged) &&
        (laggards.cut_short.contains(&logged) || count_groups_of_all(logged, world_size, false) < created));
  }
  return is_cut;
}

}  // namespace whyhang
