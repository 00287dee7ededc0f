// A process that uses many tags counts most of them together, and its peer need not count the same ones together.
// A shared channel's digest is a sum over its tags, so calls can be taken off it again. Both ends go back through their
// history until their counts and sums agree. Up to there each send has its receive, and what was taken off says by how
// much each tag is ahead at either end.
#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <unordered_set>

#include "analyzer/ingest/trace/communicators.h"

namespace whyhang {
namespace {

using trace::Position;

struct OwnedChannel {
  Process* process;
  Member* member;
  Channel* channel;
};
using Side = std::vector<OwnedChannel>;
using ChannelSides = std::array<Side, 2>;  // the sends, and the receives that could take them

// Those since the last that history lacks.
std::span<const Call* const> latest_calls(const Channel& channel) {
  const std::vector<const Call*>& calls = channel.history.calls;
  std::size_t count = 0;
  while (count < calls.size() && calls[calls.size() - 1 - count]->index() == channel.posted - 1 - count) ++count;
  return std::span(calls).last(count);
}

struct Tally {
  std::uint64_t posted = 0;
  std::uint64_t finished = 0;
  std::vector<const Call*> newest_first;
  std::vector<std::uint32_t> digests{0};  // without the newest 0, 1, 2, ... of those calls

  explicit Tally(const Side& side) {
    for (const auto& [process, member, channel] : side) {
      posted += channel->posted;
      finished += channel->finished;
      digests[0] += channel->shared_digest.value_or(channel->posted * Position::digest_of_tag(channel->tag));
      std::ranges::copy(latest_calls(*channel), std::back_inserter(newest_first));
    }
    std::ranges::sort(newest_first, std::greater{}, &Call::order);
    for (const Call* call : newest_first) digests.push_back(digests.back() - Position::digest_of_tag(call->tag));
  }

  bool reaches_back_to(std::uint64_t count) const { return posted - count < digests.size(); }
  std::uint32_t digest_at(std::uint64_t count) const { return digests[posted - count] & Position::kDigestMask; }
};

std::optional<std::uint64_t> count_at_latest_agreement(const Tally& sends, const Tally& receives) {
  for (std::uint64_t count = std::min(sends.posted, receives.posted);
       sends.reaches_back_to(count) && receives.reaches_back_to(count); --count) {
    if (sends.digest_at(count) == receives.digest_at(count)) return count;
    if (count == 0) break;
  }
  return std::nullopt;
}

// One tag at one end.
struct TagEnd {
  const Channel* own = nullptr;
  std::vector<const Call*> shared_calls;
  std::uint64_t since_agreement = 0;
};

void move_to_own_channel(const OwnedChannel& shared, std::int32_t tag, const TagEnd& end, std::uint64_t posted) {
  Channel& channel = shared.member->channels.emplace_back(
      Channel{shared.channel->operation, shared.channel->peer, tag, posted, posted, {end.shared_calls}});
  std::uint64_t index = posted - end.shared_calls.size();
  for (const Call* call : end.shared_calls) {
    for (Thread& thread : shared.process->threads) {
      if (thread.wait && thread.wait->channel == shared.channel && thread.wait->index == call->index()) {
        thread.wait->channel = &channel;
        thread.wait->index = index;
      }
    }
    Call& moved = shared.process->calls[call - shared.process->calls.data()];
    moved.channel = &channel;
    moved.position = {index++ << Position::kDigestBits};
    if (call->progress == trace::Progress::pending) --channel.finished;
  }
}

bool try_to_split(const ChannelSides& sides) {
  const std::array tallies{Tally(sides[0]), Tally(sides[1])};
  const auto agreed = count_at_latest_agreement(tallies[0], tallies[1]);
  if (!agreed) return false;

  std::map<std::int32_t, std::array<TagEnd, 2>> tags;
  std::array<const OwnedChannel*, 2> shared{};
  for (const std::size_t side : {0, 1}) {
    for (const Call* call : std::span(tallies[side].newest_first).first(tallies[side].posted - *agreed))
      ++tags[call->tag][side].since_agreement;
    for (const OwnedChannel& owned : sides[side]) {
      if (!owned.channel->shared_digest) {
        tags[owned.channel->tag][side].own = owned.channel;
        continue;
      }
      shared[side] = &owned;
      for (const Call* call : latest_calls(*owned.channel)) tags[call->tag][side].shared_calls.push_back(call);
    }
  }
  std::array<std::size_t, 2> moved{};
  for (const auto& [tag, ends] : tags) {
    // A tag's own channel counts from the start. Otherwise any start will do that leaves room for the history.
    std::uint64_t until_agreement = 0;
    for (const TagEnd& end : ends) {
      const std::uint64_t known = end.own != nullptr ? end.own->posted : end.shared_calls.size();
      until_agreement = std::max(until_agreement, known - end.since_agreement);
    }
    for (const std::size_t side : {0, 1}) {
      if (ends[side].own != nullptr || shared[side] == nullptr) continue;
      move_to_own_channel(*shared[side], tag, ends[side], until_agreement + ends[side].since_agreement);
      moved[side] += ends[side].shared_calls.size();
    }
  }
  for (const std::size_t side : {0, 1}) {
    if (shared[side] == nullptr) continue;
    std::vector<const Call*>& calls = shared[side]->channel->history.calls;
    calls.resize(calls.size() - moved[side]);
  }
  return true;
}

// `is_left_out` is asked about the channels of single tags, with the tags that the other side is known to have.
template <typename Decide>
ChannelSides without(const ChannelSides& sides, const Decide& is_left_out) {
  ChannelSides rest;
  for (const std::size_t side : {0, 1}) {
    std::unordered_set<std::int32_t> tags;
    for (const OwnedChannel& other : sides[1 - side]) {
      if (!other.channel->shared_digest) tags.insert(other.channel->tag);
    }
    std::ranges::copy_if(sides[side], std::back_inserter(rest[side]), [&](const OwnedChannel& owned) {
      return owned.channel->shared_digest || !is_left_out(*owned.channel, side, tags);
    });
  }
  return rest;
}

// A transfer finishes only with its counterpart. So if as many have finished here as were posted there, none is left.
void pair_by_totals(const ChannelSides& sides, bool has_both_sides) {
  const std::array tallies{Tally(sides[0]), Tally(sides[1])};
  for (const std::size_t side : {0, 1}) {
    const bool is_unmet = has_both_sides && tallies[1 - side].posted <= tallies[side].finished;
    for (const OwnedChannel& owned : sides[side]) owned.channel->pairing = is_unmet ? Pairing::unmet : Pairing::unknown;
  }
}

void pair_two_ranks(const ChannelSides& all) {
  const ChannelSides sides = without(
      all, [](const Channel& channel, std::size_t, const auto& others) { return others.contains(channel.tag); });
  if (try_to_split(sides)) return;

  // A receive may be posted once and stay open for good, as for an order to stop.
  std::array<std::unordered_set<std::int32_t>, 2> seen;
  for (const std::size_t side : {0, 1}) {
    for (const Call* call : Tally(sides[side]).newest_first) seen[side].insert(call->tag);
  }
  const ChannelSides busy = without(sides, [&](const Channel& channel, std::size_t side, const auto&) {
    return channel.finished == 0 && !seen[1 - side].contains(channel.tag);
  });
  if (!try_to_split(busy)) pair_by_totals(sides, true);
}

bool has_shared(const Side& side) {
  return std::ranges::any_of(side, [](const OwnedChannel& owned) { return owned.channel->shared_digest.has_value(); });
}

}  // namespace

void split_shared_channels(Job& job) {
  // By receiver, and then by sender. Tag 0 is never shared.
  std::map<std::pair<const Communicator*, MemberRank>, std::map<std::optional<MemberRank>, ChannelSides>> transfers;
  for (Process& process : job.processes) {
    for (Member& member : process.members) {
      for (Channel& channel : member.channels) {
        if (channel.tag == 0 && !channel.shared_digest) continue;
        if (channel.has_wildcard() && member.communicator->traits().tells_what_wildcards_took) continue;
        if (channel.operation == trace::Operation::recv) {
          transfers[{member.communicator, member.place}][channel.peer][1].push_back({&process, &member, &channel});
        } else if (channel.peer) {
          transfers[{member.communicator, *channel.peer}][member.place][0].push_back({&process, &member, &channel});
        }
      }
    }
  }
  for (const auto& [receiver, by_sender] : transfers) {
    ChannelSides with_anyone;
    for (const auto& [sender, sides] : by_sender) {
      if (by_sender.contains(std::nullopt)) {
        for (const std::size_t side : {0, 1}) std::ranges::copy(sides[side], std::back_inserter(with_anyone[side]));
      } else if (has_shared(sides[0]) || has_shared(sides[1])) {
        pair_two_ranks(sides);
      }
    }
    if (has_shared(with_anyone[0]) || has_shared(with_anyone[1]))
      pair_by_totals(with_anyone, receiver.first->has_all_members());
  }
}

}  // namespace whyhang
