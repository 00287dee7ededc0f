// Which send an any-source receive took is not recorded. So the counts below take every doubt in favour of progress.
#include "analyzer/match/transfers.h"

#include <algorithm>

namespace whyhang {
namespace {

using trace::Operation;

const Channel& channel_of(const Member& member, Operation operation, std::optional<MemberRank> peer, std::int32_t tag) {
  static const Channel kUnused;
  const Channel* channel = member.channels.find(operation, peer, tag);
  return channel != nullptr ? *channel : kUnused;
}

std::optional<std::vector<const Member*>> awaited_by_any_source(const Member& member, const Channel& channel,
                                                                std::uint64_t index) {
  const Communicator& communicator = *member.communicator;
  const std::int32_t tag = channel.tag;
  if (!communicator.has_all_members()) return std::nullopt;
  std::vector<const Member*> peers;
  std::uint64_t available = 0;
  for (const Member* peer : communicator.members) {
    if (peer == &member) continue;
    peers.push_back(peer);
    const std::uint64_t sent = channel_of(*peer, Operation::send, member.place, tag).posted;
    available += sent - std::min(sent, channel_of(member, Operation::recv, peer->place, tag).finished);
  }
  if (channel.pairing == Pairing::by_index ? available > index : channel.pairing == Pairing::unknown) peers.clear();
  return peers;
}

bool may_take(const Channel& receives, MemberRank sender, std::int32_t tag) {
  return receives.operation == Operation::recv && receives.peer.value_or(sender) == sender &&
         (receives.tag == trace::kAnyTag || receives.tag == tag || receives.shared_digest);
}

// Channels that were split off a shared one repeat its calls.
bool counts_first_hand(const Channel& channel) { return channel.shared_digest || channel.sizes; }

// The messages from this sender that a receive with a wildcard could take, and that none has been seen to take.
std::uint64_t count_messages_for(const Member& receiver, const Channel& wildcard, const Member& sender) {
  std::uint64_t sent = 0;
  bool has_shared = false;
  std::uint64_t fitting = 0;
  for (const Channel& sends : sender.channels) {
    if (sends.operation != Operation::send || sends.peer != receiver.place || !counts_first_hand(sends)) continue;
    sent += sends.posted;
    has_shared = has_shared || sends.shared_digest;
    const Channel& receives = channel_of(receiver, Operation::recv, sender.place, sends.tag);
    if (may_take(wildcard, sender.place, sends.tag))
      fitting += sends.posted - (receives.has_lost_count ? 0 : std::min(sends.posted, receives.finished));
  }
  std::uint64_t taken = 0;
  for (const Channel& receives : receiver.channels) {
    if (receives.operation != Operation::recv || receives.peer != sender.place || receives.has_wildcard() ||
        !counts_first_hand(receives))
      continue;
    taken += receives.has_lost_count ? 0 : receives.finished;
    has_shared = has_shared || receives.shared_digest;
  }
  return has_shared ? sent - std::min(sent, taken) : fitting;
}

// Open receives take their messages in the order of their posting.
std::optional<std::vector<const Member*>> awaited_by_wildcard(const Member& member, const Channel& channel,
                                                              std::uint64_t index) {
  const Communicator& communicator = *member.communicator;
  if (channel.peer ? communicator.member_at(*channel.peer) == nullptr : !communicator.has_all_members())
    return std::nullopt;
  const std::uint64_t served_before = std::ranges::count_if(channel.history.calls, [&](const Call* call) {
    return call->index() < index && call->progress == trace::Progress::pending;
  });
  std::uint64_t messages = 0;
  std::vector<const Member*> peers;
  for (const Member* peer : communicator.members) {
    if (channel.peer.value_or(peer->place) != peer->place) continue;
    messages += count_messages_for(member, channel, *peer);
    if (messages > served_before) return std::vector<const Member*>{};
    if (peer != &member || channel.peer) peers.push_back(peer);
  }
  return peers;
}

// A receive with a wildcard that has ended counts as one of its peer and tag, so only the open ones are in doubt.
bool lacks_counterpart(const Member& member, const Channel& channel, std::uint64_t index, const Member& peer) {
  const bool is_send = channel.operation == Operation::send;
  std::uint64_t open_wildcards = 0;
  for (const Channel& receives : peer.channels) {
    const bool fits = may_take(receives, member.place, channel.shared_digest ? receives.tag : channel.tag);
    if (is_send && receives.has_wildcard() && fits)
      open_wildcards += receives.posted - std::min(receives.posted, receives.finished);
  }
  if (channel.pairing != Pairing::by_index) return channel.pairing == Pairing::unmet && open_wildcards == 0;
  const std::uint64_t counterparts = counterpart_of(member, channel)->posted + open_wildcards;
  return counterparts <= (is_send ? index : std::max(index, channel.finished));
}

}  // namespace

std::optional<std::vector<const Member*>> awaited_peers(const Member& member, const Channel& channel,
                                                        std::uint64_t index) {
  const bool counts_wildcards = member.communicator->traits().tells_what_wildcards_took;
  if (channel.has_lost_count) return std::vector<const Member*>{};
  if (counts_wildcards && channel.has_wildcard()) return awaited_by_wildcard(member, channel, index);
  if (!channel.peer) return awaited_by_any_source(member, channel, index);
  const Member* peer = member.communicator->member_at(*channel.peer);
  if (peer == nullptr) return std::nullopt;
  if (counts_wildcards)
    return lacks_counterpart(member, channel, index, *peer) ? std::vector{peer} : std::vector<const Member*>{};
  if (channel.pairing != Pairing::by_index)
    return channel.pairing == Pairing::unmet ? std::vector{peer} : std::vector<const Member*>{};
  const std::uint64_t counterparts = channel.operation == Operation::recv
                                         ? channel_of(*peer, Operation::send, member.place, channel.tag).posted
                                         : channel_of(*peer, Operation::recv, member.place, channel.tag).posted +
                                               channel_of(*peer, Operation::recv, std::nullopt, channel.tag).posted;
  return counterparts > index ? std::vector<const Member*>{} : std::vector{peer};
}

const Channel* counterpart_of(const Member& member, const Channel& channel) {
  if (channel.pairing != Pairing::by_index) return nullptr;
  const Member* peer = channel.peer ? member.communicator->member_at(*channel.peer) : nullptr;
  const Operation opposite = channel.operation == Operation::send ? Operation::recv : Operation::send;
  return peer == nullptr ? nullptr : &channel_of(*peer, opposite, member.place, channel.tag);
}

const Call* counterpart_of(const Member& member, const Channel& channel, std::uint64_t index) {
  const Channel* other = counterpart_of(member, channel);
  return other == nullptr ? nullptr : other->history.at(index);
}

}  // namespace whyhang
