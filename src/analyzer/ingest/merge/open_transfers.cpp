// Some sources show that a send or a receive was issued, and never whether it finished: NCCL's log, and the dumps of a
// backend that does not tell the recorder.
// Sends and receives pair in order, counted from a moment at which both ranks had met each other's: the start of the
// job, or where a ring has lost that, a collective that both have finished.
#include "analyzer/ingest/merge/reconcile.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <unordered_map>

namespace whyhang {
namespace {

using SeenMembersOfRank = std::unordered_map<const JointGroup*, const SeenMember*>;
// The same collective among the calls of each rank. Null stands for the start.
using Meeting = std::pair<const SeenCall*, const SeenCall*>;

bool is_undecided(const SeenCall* call) { return call->progress == trace::Progress::unknown; }

std::optional<Meeting> last_meeting(const SeenMember& sender, const SeenMember& receiver) {
  for (const SeenCall* call : std::views::reverse(sender.collectives)) {
    if (call->progress != trace::Progress::finished || !needs_all_members(call->signature.operation)) continue;
    const SeenCall* counterpart = receiver.collective_at(call->index);
    if (counterpart != nullptr && counterpart->progress == trace::Progress::finished) return {{call, counterpart}};
  }
  return std::nullopt;
}

// A group runs its own batches in order with its collectives, so it goes first.
std::optional<Meeting> find_meeting(const SeenMember& sender, const SeenMember& receiver,
                                    const SeenMembersOfRank& senders_seen_members,
                                    const SeenMembersOfRank& receivers_seen_members) {
  if (sender.observation->is_whole && receiver.observation->is_whole) return Meeting{};
  if (const auto own = last_meeting(sender, receiver)) return own;
  std::optional<Meeting> latest;
  for (const auto& [group, seen_member] : senders_seen_members) {
    const auto other = receivers_seen_members.find(group);
    if (other != receivers_seen_members.end()) latest = std::max(latest, last_meeting(*seen_member, *other->second));
  }
  return latest;
}

void pair_from(const Meeting& meeting, const Link& link) {
  const auto count_before = [](const std::vector<SeenCall*>& calls, const SeenCall* collective) -> std::size_t {
    return collective == nullptr ? 0 : std::ranges::lower_bound(calls, collective, std::less{}) - calls.begin();
  };
  const std::size_t earlier_sends = count_before(link.sends, meeting.first);
  const std::size_t earlier_receives = count_before(link.receives, meeting.second);
  const std::size_t met = std::min(link.sends.size() - earlier_sends, link.receives.size() - earlier_receives);
  for (const auto& [calls, earlier] : {std::pair(&link.sends, earlier_sends), {&link.receives, earlier_receives}}) {
    for (SeenCall* call : std::span(*calls).subspan(earlier + met)) {
      if (is_undecided(call)) call->progress = trace::Progress::pending;
    }
  }
}

// A rank whose last call may be unfinished is not known to be idle. If others wait, it waits too, for a peer unknown.
void keep_last_transfers_open(std::vector<Observation>& observations, const std::set<const SeenCall*>& unpaired) {
  const auto waits = [](const Observation& observation) {
    return std::ranges::count(observation.calls, trace::Progress::pending, &SeenCall::progress) != 0;
  };
  if (unpaired.empty() || std::ranges::none_of(observations, waits)) return;
  for (Observation& observation : observations) {
    if (observation.source != Source::flight_recorder || observation.calls.empty() ||
        !unpaired.contains(&observation.calls.back()) || waits(observation))
      continue;
    observation.calls.back().progress = trace::Progress::pending;
    observation.calls.back().is_unmatched = true;
  }
}

}  // namespace

void infer_transfers(const std::vector<JointGroup>& groups, const std::vector<Links>& links,
                     std::vector<Observation>& observations) {
  std::unordered_map<const Observation*, SeenMembersOfRank> seen_members;
  for (const JointGroup& group : groups) {
    for (const SeenMember& seen_member : group.seen_members) {
      if (!seen_member.collectives.empty()) seen_members[seen_member.observation][&group] = &seen_member;
    }
  }
  std::set<const SeenCall*> unpaired;
  for (std::size_t index = 0; index < groups.size(); ++index) {
    for (const auto& [ends, link] : links[index]) {
      const SeenMember* sender = groups[index].seen_member_at(ends.first);
      const SeenMember* receiver = groups[index].seen_member_at(ends.second);
      const bool can_pair =
          sender != nullptr && receiver != nullptr &&
          (std::ranges::any_of(link.sends, is_undecided) || std::ranges::any_of(link.receives, is_undecided));
      const std::optional<Meeting> meeting =
          can_pair
              ? find_meeting(*sender, *receiver, seen_members[sender->observation], seen_members[receiver->observation])
              : std::nullopt;
      if (meeting) pair_from(*meeting, link);
      for (const auto* calls : {&link.sends, &link.receives}) {
        if (!meeting && !calls->empty() && is_undecided(calls->back())) unpaired.insert(calls->back());
        std::uint64_t position = 0;
        for (SeenCall* call : *calls) {
          call->index = position++;
          if (is_undecided(call)) call->progress = trace::Progress::finished;
        }
      }
    }
  }
  keep_last_transfers_open(observations, unpaired);
}

}  // namespace whyhang
