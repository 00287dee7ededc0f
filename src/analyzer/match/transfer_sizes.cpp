// What one rank sends must be what its peer receives. Gloo leaves the rest of a longer buffer as it was, and NCCL may
// hang or do the same.

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "analyzer/match/transfers.h"

namespace whyhang {
namespace {

// A program may send a tensor's bytes under another type, but never means one kind of float as another.
bool sizes_differ(const trace::Signature& sent, const trace::Signature& received) {
  if (sent.count == trace::kNoCount || received.count == trace::kNoCount) return false;
  if (sent.type == received.type) return sent.count != received.count;
  if (bytes_of(sent.type) == 0 || bytes_of(received.type) == 0) return false;
  return sent.count * bytes_of(sent.type) != received.count * bytes_of(received.type) ||
         (sent.count > 0 && is_floating(sent.type) && is_floating(received.type));
}

std::optional<Root> compare_sizes(const Call* send, const Call* receive, const trace::Signature& sent,
                                  const trace::Signature& received, const Tolerated& tolerated) {
  if (send == nullptr || receive == nullptr || (!sizes_differ(sent, received) && !microbatches_differ(*send, *receive)))
    return std::nullopt;
  const Communicator* communicator = send->member->communicator;
  if (tolerated.contains({send->site, communicator}) && tolerated.contains({receive->site, communicator}))
    return std::nullopt;
  return Root{
      .kind = RootKind::unequal_sizes,
      .proven = true,
      .index = send->index(),
      .callers = {{send->member->process, send->member, send}, {receive->member->process, receive->member, receive}},
      .sizes = {sent, received}};
}

// Threads that share a channel may post their calls in another order than they were counted in.
bool has_one_thread(const Channel& channel) {
  const std::vector<const Call*>& calls = channel.history.calls;
  return std::ranges::adjacent_find(calls, std::not_equal_to{}, &Call::thread) == calls.end();
}

// Then the order does not matter.
bool fits_no_send(const Call& receive, const Channel& sends) {
  const auto differs = [&](const Call* send) { return sizes_differ(send->signature, receive.signature); };
  return receive.progress == trace::Progress::finished && sends.history.at(0) != nullptr &&
         std::ranges::all_of(sends.history.calls, differs);
}

// Dumps do not number transfers, so only those that are still open are sure to be a pair.
bool is_sure_pair(const Call& send, const Call& receive) {
  const auto is_numbered_or_open = [](const Call& call) {
    return call.member->process->life != Life::reported || call.progress != trace::Progress::finished;
  };
  return is_numbered_or_open(send) && is_numbered_or_open(receive);
}

// Which send a receive from any source took is not recorded, so nothing with its tag can be paired.
std::vector<std::pair<const Member*, const Channel*>> list_paired_sends(const Communicator& communicator) {
  if (communicator.traits().tells_what_wildcards_took) return {};
  std::set<std::pair<MemberRank, std::int32_t>> takes_any;
  for (const Member* member : communicator.members) {
    for (const Channel& channel : member->channels) {
      if (!channel.peer) takes_any.emplace(member->place, channel.tag);
    }
  }
  std::vector<std::pair<const Member*, const Channel*>> sends;
  for (const Member* member : communicator.members) {
    for (const Channel& channel : member->channels) {
      if (channel.operation == trace::Operation::send && channel.peer && !channel.has_lost_count &&
          !takes_any.contains({*channel.peer, channel.tag}))
        sends.emplace_back(member, &channel);
    }
  }
  return sends;
}

Participant at_latest_call(const Member& member, const Channel& channel) {
  return {member.process, &member, channel.history.calls.empty() ? nullptr : channel.history.calls.back()};
}

const trace::Signature* split_for(const std::vector<trace::Signature>& splits, MemberRank peer) {
  if (!splits.empty() && splits.front().peer == trace::kNoPeer) return splits.data();
  const auto found = std::ranges::lower_bound(splits, static_cast<std::int32_t>(peer), {}, &trace::Signature::peer);
  return found != splits.end() && MemberRank{found->peer} == peer ? &*found : nullptr;
}

std::optional<Root> compare_splits(const Member* sender, const Member* receiver, std::uint64_t index,
                                   const Tolerated& tolerated) {
  if (sender == nullptr || receiver == nullptr || !sender->splits.contains(index) || !receiver->splits.contains(index))
    return std::nullopt;
  const trace::Signature* sent = split_for(sender->splits.at(index).sent, receiver->place);
  const trace::Signature* received = split_for(receiver->splits.at(index).received, sender->place);
  if (sent == nullptr || received == nullptr) return std::nullopt;
  return compare_sizes(sender->collectives.at(index), receiver->collectives.at(index), *sent, *received, tolerated);
}

}  // namespace

bool microbatches_differ(const Call& send, const Call& receive) {
  return send.microbatches() != receive.microbatches() && send.microbatches() != 0 && receive.microbatches() != 0;
}

std::vector<Root> find_unequal_transfers(const Communicator& communicator, const Tolerated& tolerated) {
  std::vector<Root> roots;
  for (const auto& [member, sends] : list_paired_sends(communicator)) {
    const Channel& channel = *sends;
    for (const Call* send : channel.history.calls) {
      const Call* receive = counterpart_of(*member, channel, send->index());
      if (receive == nullptr || !is_sure_pair(*send, *receive)) continue;
      std::optional<Root> root = compare_sizes(send, receive, send->signature, receive->signature, tolerated);
      if (!root) continue;
      if ((has_one_thread(channel) && has_one_thread(*receive->channel)) || fits_no_send(*receive, channel))
        roots.push_back(std::move(*root));
      break;
    }
  }
  return roots;
}

// Equal splits are compared with the rank's own and its neighbour's alone, which covers all pairs at linear cost.
std::optional<Root> find_unequal_splits(const Communicator& communicator, std::uint64_t end,
                                        const Tolerated& tolerated) {
  std::optional<Root> first;
  const std::vector<const Member*>& members = communicator.members;
  for (std::size_t position = 0; position < members.size(); ++position) {
    const Member* member = members[position];
    for (const auto& [index, splits] : member->splits) {
      const auto compare = [&, at = index](const Member* sender, const Member* receiver) {
        if (at >= end) return;
        if (std::optional<Root> root = compare_splits(sender, receiver, at, tolerated)) {
          first = std::move(root);
          end = at;
        }
      };
      compare(member, member);
      compare(member, members[(position + 1) % members.size()]);
      for (const trace::Signature& split : splits.sent) compare(member, communicator.member_at(MemberRank{split.peer}));
      for (const trace::Signature& split : splits.received)
        compare(communicator.member_at(MemberRank{split.peer}), member);
    }
  }
  return first;
}

// In an all_to_all every pair is compared, and in a ring or a pipeline the transfers with the same index and tag.
Participants find_disagreeing_peers(const Participant& participant) {
  const Member& member = *participant.member;
  const Call& call = *participant.call;
  std::map<GlobalRank, Participant> peers;
  const auto add = [&](const std::optional<Root>& root) {
    for (const Participant& end : root ? root->callers : Participants{}) {
      if (end.member != &member) peers.try_emplace(end.rank(), end);
    }
  };
  if (call.channel == nullptr) {
    for (const Member* peer : member.communicator->members) {
      add(compare_splits(&member, peer, call.index(), {}));
      add(compare_splits(peer, &member, call.index(), {}));
    }
  }
  for (const Channel& channel : member.channels) {
    const Call* own = call.channel != nullptr && channel.tag == call.tag ? channel.history.at(call.index()) : nullptr;
    const Call* other = own != nullptr && channel.peer ? counterpart_of(member, channel, own->index()) : nullptr;
    if (other != nullptr) add(compare_sizes(own, other, own->signature, other->signature, {}));
  }
  Participants found;
  for (const auto& [rank, peer] : peers) found.push_back(peer);
  return found;
}

Participants find_lost_unequal_sizes(const Communicator& communicator) {
  for (const auto& [sender, sends] : list_paired_sends(communicator)) {
    const Member* receiver = communicator.member_at(sends->peer.value_or(MemberRank{trace::kNoPeer}));
    const Channel* receives = counterpart_of(*sender, *sends);
    if (receives == nullptr || !sends->sizes || !receives->sizes || !std::has_single_bit(sender->users) ||
        !std::has_single_bit(receiver->users))
      continue;
    if (sends->sizes->calls() == receives->sizes->calls() && sends->sizes->digest() != receives->sizes->digest())
      return {at_latest_call(*sender, *sends), at_latest_call(*receiver, *receives)};
  }
  // The balance is final only once every member has made its last call.
  Participants everyone;
  std::uint32_t balance = 0;
  for (const Member* member : communicator.members) {
    if (!member->process->ended_well() || member->has_failed_call ||
        member->issued() != communicator.members.front()->issued())
      return {};
    balance += member->split_balance;
    everyone.push_back({member->process, member,
                        member->splits.empty() ? nullptr : member->collectives.at(member->splits.rbegin()->first)});
  }
  return communicator.has_all_members() && balance != 0 ? everyone : Participants{};
}

}  // namespace whyhang
