// Most collectives cannot finish on one member before every member has begun them. That gives three tests that need no
// clock. A call that a member has not issued is unfinished on the others. A member that has not issued a call which
// another has finished was heard at another time. And a member that has issued it, but never saw it finish, has a
// device that failed or stopped reporting.
#include "analyzer/ingest/merge/reconcile.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <span>
#include <unordered_map>

#include "analyzer/model/parallel.h"

namespace whyhang {
namespace {

using trace::Progress;

constexpr std::uint64_t kBeyondAllCalls = std::numeric_limits<std::uint64_t>::max();
// How far the root of broadcasts gets ahead of the others, whose buffers then fill.
constexpr std::uint64_t kLeadOfARoot = 16;
// How many of DDP's buckets may time out together, which Gloo retires like finished ones.
constexpr std::uint64_t kMaxFailedTogether = 256;

std::uint64_t less_by(std::uint64_t count, std::uint64_t margin) { return count - std::min(count, margin); }

bool is_numbered(const JointGroup& group) {
  return std::ranges::all_of(group.seen_members, [](const SeenMember& seen_member) {
    return seen_member.seen == nullptr || seen_member.seen->is_numbered;
  });
}

bool has_firm_count(const SeenMember& seen_member) {
  if (seen_member.seen == nullptr || !seen_member.issued) return seen_member.observation->is_whole;
  return !seen_member.seen->counter_is_doubtful;
}

// How many collectives every member must have issued, by this one's account.
std::uint64_t count_surely_met(const SeenMember& seen_member) {
  if (seen_member.observation->source == Source::nccl_log || seen_member.observation->source == Source::ras) return 0;
  for (const SeenCall* call : std::views::reverse(seen_member.collectives)) {
    if (call->progress == Progress::finished && needs_all_members(call->signature.operation)) return call->index + 1;
  }
  if (const SeenCall* pending = seen_member.first_pending()) return less_by(pending->index, kLeadOfARoot);
  return less_by(seen_member.issued.value_or(0), kMaxFailedTogether);
}

// Only the unfinished collectives of such a group pair up, first with first.
void renumber(JointGroup& group) {
  for (SeenMember& seen_member : group.seen_members) {
    std::uint64_t next = 0;
    for (SeenCall* call : seen_member.collectives) {
      call->is_unmatched = call->progress != Progress::pending;
      if (!call->is_unmatched) call->index = next++;
    }
    std::erase_if(seen_member.collectives, [](const SeenCall* call) { return call->is_unmatched; });
    seen_member.issued = next;
  }
}

// A counter that is far from the entries of the peers has counted something else.
void drop_doubtful_counts(JointGroup& group) {
  std::uint64_t lowest = kBeyondAllCalls;
  std::uint64_t highest = 0;
  bool has_transfers = false;
  for (const SeenMember& seen_member : group.seen_members) {
    has_transfers = has_transfers || !seen_member.transfers.empty();
    if (seen_member.collectives.empty()) continue;
    lowest = std::min(lowest, seen_member.collectives.front()->index);
    highest = std::max(highest, seen_member.issued.value_or(0));
  }
  for (SeenMember& seen_member : group.seen_members) {
    WHYHANG_ASSERT(!seen_member.issued || seen_member.seen != nullptr);
    if (!seen_member.issued || !seen_member.seen->counter_is_doubtful) continue;
    if (has_transfers || *seen_member.issued < less_by(lowest, kLeadOfARoot) ||
        *seen_member.issued > highest + kLeadOfARoot)
      seen_member.issued.reset();
  }
}

std::optional<std::uint64_t> first_disagreement(const JointGroup& group) {
  std::optional<std::uint64_t> first;
  std::unordered_map<std::uint64_t, const SeenCall*> seen;
  for (const SeenMember& seen_member : group.seen_members) {
    for (const SeenCall* call : seen_member.collectives) {
      if (first && call->index >= *first) break;
      if (seen.try_emplace(call->index, call).first->second->signature != call->signature) first = call->index;
    }
  }
  return first;
}

void infer_collectives(JointGroup& group) {
  std::uint64_t met = kBeyondAllCalls;
  for (SeenMember& seen_member : group.seen_members) {
    if (!seen_member.issued && seen_member.observation->is_whole) seen_member.issued = 0;
    met = std::min(met, seen_member.issued.value_or(kBeyondAllCalls));
  }
  group.disagreement = first_disagreement(group);
  const std::uint64_t disagreement = group.disagreement.value_or(kBeyondAllCalls);
  for (const SeenMember& seen_member : group.seen_members) {
    WHYHANG_ASSERT(std::ranges::is_sorted(seen_member.collectives, {}, &SeenCall::index));
    // Calls that disagree may finish, but a rank that never went on from one is taken to be in it.
    const bool stops_there =
        seen_member.observation->source == Source::nccl_log || seen_member.issued == disagreement + 1;
    const std::uint64_t finished = stops_there ? std::min(met, disagreement) : met;
    for (SeenCall* call : seen_member.collectives) {
      if (call->progress == Progress::unknown)
        call->progress = call->index < finished ? Progress::finished : Progress::pending;
    }
  }
}

// A log that names no type, or no operation, agrees with whatever fits it.
void complete_vague_calls(const JointGroup& group) {
  std::map<std::uint64_t, std::vector<SeenCall*>> vague;
  for (const SeenMember& seen_member : group.seen_members) {
    for (SeenCall* call : seen_member.collectives) {
      if (call->is_vague) vague[call->index].push_back(call);
    }
  }
  for (const auto& [index, calls] : vague) {
    const SeenCall* best = nullptr;
    const auto clarity = [](const SeenCall* call) {
      return call == nullptr                                          ? 0
             : !call->is_vague                                        ? 4
             : call->signature.count != trace::kNoCount               ? 3
             : call->signature.operation != trace::Operation::unknown ? 2
                                                                      : 1;
    };
    for (const SeenMember& seen_member : group.seen_members) {
      if (const SeenCall* call = seen_member.collective_at(index); clarity(call) > clarity(best)) best = call;
    }
    WHYHANG_ASSERT(best != nullptr);
    const trace::Signature model = best->signature;
    for (SeenCall* call : calls) {
      trace::Signature& own = call->signature;
      const bool is_barrier = model.operation == trace::Operation::barrier &&
                              own.operation == trace::Operation::all_reduce && own.count == 1;
      const bool fits = own.operation == trace::Operation::unknown || is_barrier ||
                        (own.operation == model.operation &&
                         (own.count == model.count || own.count == trace::kNoCount || model.count == trace::kNoCount) &&
                         (own.type == model.type || own.type == trace::DataType::unknown));
      if (fits) own = model;
    }
  }
}

// Rings lose different amounts, so transfers are counted from the first that is unfinished.
void number_transfers(const Links& links) {
  for (const auto& [ends, link] : links) {
    const std::size_t base = std::max(link.sends.size(), link.receives.size());
    for (const auto* calls : {&link.sends, &link.receives}) {
      const auto first_open = std::ranges::find(*calls, Progress::pending, &SeenCall::progress);
      std::uint64_t index = base - (first_open - calls->begin());
      for (SeenCall* call : *calls) call->index = index++;
    }
  }
}

// In a log of enqueued calls, a rank may have met every call and still be stuck, in one that a peer's device never
// reaches. So what a rank enqueued after an unmet call is unfinished, on it and on the peers.
class QueueFollower {
 public:
  QueueFollower(const std::vector<JointGroup>& groups, const std::vector<Links>& links) {
    for (std::size_t index = 0; index < groups.size(); ++index) {
      for (const SeenMember& seen_member : groups[index].seen_members) {
        if (seen_member.seen != nullptr) places_[seen_member.seen] = {&groups[index], &seen_member, &links[index]};
      }
    }
  }

  void follow(std::vector<Observation>& observations) {
    for (Observation& observation : observations) {
      followed_from_[&observation] = observation.calls.data() + observation.calls.size();
      const auto first = std::ranges::find_if(observation.calls, [](const SeenCall& call) {
        const trace::Operation operation = call.signature.operation;
        return call.progress == Progress::pending &&
               (needs_all_members(operation) || operation == trace::Operation::recv);
      });
      if (first != observation.calls.end()) work_.emplace_back(&observation, &*first);
    }
    while (!work_.empty()) {
      const auto [observation, stuck] = work_.back();
      work_.pop_back();
      SeenCall*& end = followed_from_[observation];
      for (SeenCall* call = stuck + 1; call < end; ++call)
        hold_up(*observation, *call, awaited_by(*observation, *stuck));
      end = std::min(end, stuck + 1);
    }
  }

 private:
  struct Place {
    const JointGroup* group = nullptr;
    const SeenMember* seen_member = nullptr;
    const Links* links = nullptr;
  };

  // A receive may be posted early and stay open, while the rank goes on working with its sender.
  const Observation* awaited_by(const Observation& observation, const SeenCall& call) {
    const Place& place = places_[&observation.groups[call.group]];
    const SeenMember* peer = call.is_transfer() && place.group != nullptr
                                 ? place.group->seen_member_at(MemberRank{call.signature.peer})
                                 : nullptr;
    return peer == nullptr ? nullptr : peer->observation;
  }

  void hold_up(const Observation& observation, SeenCall& call, const Observation* spared) {
    const Place& place = places_[&observation.groups[call.group]];
    if (place.group == nullptr || call.progress == Progress::pending || call.is_unmatched) return;
    const auto reopen = [&](const SeenMember& seen_member, SeenCall* counterpart) {
      if (counterpart == nullptr || counterpart->progress == Progress::pending) return;
      counterpart->progress = Progress::pending;
      work_.emplace_back(seen_member.observation, counterpart);
    };
    if (needs_all_members(call.signature.operation)) {
      if (std::ranges::count(place.group->seen_members, spared, &SeenMember::observation) != 0) return;
      for (const SeenMember& seen_member : place.group->seen_members)
        reopen(seen_member, seen_member.collective_at(call.index));
    } else if (call.signature.operation == trace::Operation::send) {
      const SeenMember* peer = place.group->seen_member_at(MemberRank{call.signature.peer});
      if (peer == nullptr || peer->observation == spared) return;
      const Link& link = place.links->at({place.seen_member->place, peer->place});
      call.progress = Progress::pending;
      if (call.index < link.receives.size()) reopen(*peer, link.receives[call.index]);
    }
  }

  std::unordered_map<const SeenGroup*, Place> places_;
  std::unordered_map<const Observation*, SeenCall*> followed_from_;
  std::vector<std::pair<Observation*, SeenCall*>> work_;
};

// Some sources show that a send or a receive was issued, and never whether it finished: NCCL's log, and the dumps of a
// backend that does not tell the recorder.
// Sends and receives pair in order, counted from a moment at which both ranks had met each other's: the start of the
// job, or where a ring has lost that, a collective that both have finished.

using SeenMembersOfRank = std::unordered_map<const JointGroup*, const SeenMember*>;
// The same collective among the calls of each rank. Null stands for the start.
using SyncPoint = std::pair<const SeenCall*, const SeenCall*>;

bool is_undecided(const SeenCall* call) { return call->progress == Progress::unknown; }

std::optional<SyncPoint> last_sync_point(const SeenMember& sender, const SeenMember& receiver) {
  for (const SeenCall* call : std::views::reverse(sender.collectives)) {
    if (call->progress != Progress::finished || !needs_all_members(call->signature.operation)) continue;
    const SeenCall* counterpart = receiver.collective_at(call->index);
    if (counterpart != nullptr && counterpart->progress == Progress::finished) return {{call, counterpart}};
  }
  return std::nullopt;
}

// A group runs its own batches in order with its collectives, so it goes first.
std::optional<SyncPoint> find_sync_point(const SeenMember& sender, const SeenMember& receiver,
                                         const SeenMembersOfRank& senders_seen_members,
                                         const SeenMembersOfRank& receivers_seen_members) {
  if (sender.observation->is_whole && receiver.observation->is_whole) return SyncPoint{};
  if (const auto own = last_sync_point(sender, receiver)) return own;
  std::optional<SyncPoint> latest;
  for (const auto& [group, seen_member] : senders_seen_members) {
    const auto other = receivers_seen_members.find(group);
    if (other != receivers_seen_members.end()) latest = std::max(latest, last_sync_point(*seen_member, *other->second));
  }
  return latest;
}

void pair_from(const SyncPoint& sync_point, const Link& link) {
  const auto count_before = [](const std::vector<SeenCall*>& calls, const SeenCall* collective) -> std::size_t {
    return collective == nullptr ? 0 : std::ranges::lower_bound(calls, collective, std::less{}) - calls.begin();
  };
  const std::size_t earlier_sends = count_before(link.sends, sync_point.first);
  const std::size_t earlier_receives = count_before(link.receives, sync_point.second);
  const std::size_t met = std::min(link.sends.size() - earlier_sends, link.receives.size() - earlier_receives);
  for (const auto& [calls, earlier] : {std::pair(&link.sends, earlier_sends), {&link.receives, earlier_receives}}) {
    for (SeenCall* call : std::span(*calls).subspan(earlier + met)) {
      if (is_undecided(call)) call->progress = Progress::pending;
    }
  }
}

// A rank whose last call may be unfinished is not known to be idle. If others wait, it waits too, for a peer unknown.
void keep_last_transfers_open(std::vector<Observation>& observations, const std::set<const SeenCall*>& unpaired) {
  const auto waits = [](const Observation& observation) {
    return std::ranges::count(observation.calls, Progress::pending, &SeenCall::progress) != 0;
  };
  if (unpaired.empty() || std::ranges::none_of(observations, waits)) return;
  for (Observation& observation : observations) {
    if (observation.source != Source::flight_recorder || observation.calls.empty() ||
        !unpaired.contains(&observation.calls.back()) || waits(observation))
      continue;
    observation.calls.back().progress = Progress::pending;
    observation.calls.back().is_unmatched = true;
  }
}

// Makes each such transfer finished or pending. `links` are by group, and the collectives must be settled.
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
      const std::optional<SyncPoint> sync_point =
          can_pair ? find_sync_point(*sender, *receiver, seen_members[sender->observation],
                                     seen_members[receiver->observation])
                   : std::nullopt;
      if (sync_point) pair_from(*sync_point, link);
      for (const auto* calls : {&link.sends, &link.receives}) {
        if (!sync_point && !calls->empty() && is_undecided(calls->back())) unpaired.insert(calls->back());
        std::uint64_t position = 0;
        for (SeenCall* call : *calls) {
          call->index = position++;
          if (is_undecided(call)) call->progress = Progress::finished;
        }
      }
    }
  }
  keep_last_transfers_open(observations, unpaired);
}

}  // namespace

// The member with the median count sets the time. Large groups go first, since their majorities say more.
Ranks find_ranks_out_of_step(const std::vector<JointGroup>& groups) {
  std::vector<const JointGroup*> by_size;
  by_size.reserve(groups.size());
  for (const JointGroup& group : groups) by_size.push_back(&group);
  std::ranges::stable_sort(by_size, std::greater{}, [](const JointGroup* group) { return group->seen_members.size(); });
  Ranks ranks;
  for (const JointGroup* group : by_size) {
    if (!is_numbered(*group)) continue;
    std::vector<const SeenMember*> seen_members;
    for (const SeenMember& seen_member : group->seen_members) {
      if (has_firm_count(seen_member) && !ranks.contains(seen_member.observation->rank))
        seen_members.push_back(&seen_member);
    }
    if (seen_members.size() < 2) continue;
    const auto issued = [](const SeenMember* seen_member) { return seen_member->issued.value_or(0); };
    std::ranges::stable_sort(seen_members, {}, issued);
    const SeenMember* pivot =
        std::ranges::max({seen_members[(seen_members.size() - 1) / 2], seen_members[seen_members.size() / 2]}, {},
                         [](const SeenMember* seen_member) { return seen_member->observation->latest_time; });
    const std::uint64_t met = count_surely_met(*pivot);
    for (const SeenMember* seen_member : seen_members) {
      if (issued(seen_member) < met || issued(pivot) < count_surely_met(*seen_member))
        ranks.insert(seen_member->observation->rank);
    }
  }
  return ranks;
}

std::uint64_t presumed_count(const JointGroup& group) {
  std::uint64_t first_pending = kBeyondAllCalls;
  std::uint64_t most = 0;
  for (const SeenMember& seen_member : group.seen_members) {
    most = std::max(most, seen_member.issued.value_or(0));
    if (const SeenCall* call = seen_member.first_pending()) first_pending = std::min(first_pending, call->index);
  }
  return std::min(first_pending, most);
}

void reconcile(std::vector<JointGroup>& groups, std::vector<Observation>& observations) {
  std::vector<Links> links(groups.size());
  for_each_in_parallel(groups.size(), [&](std::size_t index) {
    JointGroup& group = groups[index];
    if (!is_numbered(group)) {
      renumber(group);
    } else {
      drop_doubtful_counts(group);
    }
    complete_vague_calls(group);
    infer_collectives(group);
    links[index] = find_links(group);
  });
  infer_transfers(groups, links, observations);
  if (!observations.empty() && observations.front().source == Source::nccl_log)
    QueueFollower(groups, links).follow(observations);
  for (const Links& of_group : links) number_transfers(of_group);
  for (Observation& observation : observations) {
    for (SeenCall& call : observation.calls) {
      if (call.progress == Progress::unknown) call.progress = Progress::finished;
    }
  }
}

// A ring may deliver one collective to some members and not to others. So either all peers must have finished the call,
// or one must have finished the next as well.
std::unordered_map<const Observation*, const SeenCall*> find_overtaken_calls(const std::vector<JointGroup>& groups) {
  std::unordered_map<const Observation*, const SeenCall*> overtaken;
  for (const JointGroup& group : groups) {
    if (!group.backend.runs_on_device || group.size < 2) continue;
    std::vector<std::uint64_t> finished;
    std::vector<std::pair<const SeenMember*, const SeenCall*>> waiting;
    for (const SeenMember& seen_member : group.seen_members) {
      const SeenCall* pending = seen_member.first_pending();
      if (pending != nullptr) waiting.emplace_back(&seen_member, pending);
      const bool sees_ends = seen_member.observation->source == Source::flight_recorder ||
                             seen_member.observation->source == Source::torch_log;
      if (seen_member.issued && sees_ends)
        finished.push_back(pending != nullptr ? pending->index : *seen_member.issued);
    }
    std::ranges::sort(finished);
    for (const auto& [seen_member, pending] : waiting) {
      std::vector<const SeenCall*> open;
      for (const SeenCall* call : seen_member->collectives) {
        if (open.size() < 2 && call->progress == Progress::pending && needs_all_members(call->signature.operation))
          open.push_back(call);
      }
      if (open.empty() || finished.empty()) continue;
      const bool by_all = std::ssize(finished) == group.size && finished[1] > open[0]->index;
      if (!by_all && (open.size() < 2 || finished.back() <= open[1]->index)) continue;
      const SeenCall*& first = overtaken[seen_member->observation];
      if (first == nullptr || pending < first) first = pending;
    }
  }
  return overtaken;
}

}  // namespace whyhang
