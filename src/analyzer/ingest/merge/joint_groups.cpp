#include "analyzer/ingest/merge/joint_groups.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "analyzer/ingest/common/torch_names.h"

namespace whyhang {
namespace {

class GroupJoiner {
 public:
  explicit GroupJoiner(std::int32_t world_size) : world_size_(world_size) {
    std::vector<GlobalRank> ranks(world_size);
    for (std::int32_t rank = 0; rank < world_size; ++rank) ranks[rank] = GlobalRank{rank};
    everyone_ = std::make_shared<const std::vector<GlobalRank>>(std::move(ranks));
  }

  // Groups that were split from one parent share a name, so the list is part of a group's identity.
  void announce(const SeenGroup& seen) {
    if (seen.ranks != nullptr) lists_named_[seen.key].insert(seen.ranks);
  }

  void add(Observation& observation) {
    WHYHANG_ASSERT(observation.rank >= GlobalRank{0} && observation.rank < GlobalRank{world_size_});
    std::vector<SeenMember> seen_members(observation.groups.size());
    for (SeenCall& call : observation.calls) {
      WHYHANG_ASSERT(call.group < observation.groups.size());
      if (!call.is_unmatched)
        (call.is_transfer() ? seen_members[call.group].transfers : seen_members[call.group].collectives)
            .push_back(&call);
    }
    for (std::size_t index = 0; index < seen_members.size(); ++index) {
      const SeenGroup& seen = observation.groups[index];
      const RankList ranks = list_for(seen, observation.rank);
      const auto [known, is_new] = indices_.try_emplace({seen.key, ranks.get()}, groups_.size());
      if (is_new) groups_.push_back({.name = name_group(seen.key, seen.description), .ranks = ranks});
      JointGroup& group = groups_[known->second];
      group.backend = std::max(group.backend, seen.backend);
      group.size = ranks != nullptr ? static_cast<std::int32_t>(ranks->size()) : std::max(group.size, seen.size);
      SeenMember& seen_member = group.seen_members.emplace_back(std::move(seen_members[index]));
      seen_member.observation = &observation;
      seen_member.seen = &seen;
      seen_member.issued = seen.issued;
      seen_member.place =
          ranks != nullptr ? place_in(ranks, observation.rank).value_or(kNoPlace) : seen.place.value_or(kNoPlace);
      if (!std::ranges::is_sorted(seen_member.collectives, {}, &SeenCall::index))
        std::ranges::stable_sort(seen_member.collectives, {}, &SeenCall::index);
    }
  }

  std::vector<JointGroup> finish(std::vector<Observation>& observations) {
    std::unordered_map<GlobalRank, Observation*> by_rank;
    for (Observation& observation : observations) by_rank[observation.rank] = &observation;
    std::erase_if(groups_, [](JointGroup& group) { return !has_calls(group) || !settle_places(group); });
    for (JointGroup& group : groups_) {
      if (group.ranks == nullptr) continue;
      std::vector<bool> is_taken(group.size);
      for (const SeenMember& seen_member : group.seen_members)
        is_taken[static_cast<std::size_t>(seen_member.place)] = true;
      for (std::int32_t place = 0; place < group.size; ++place) {
        const auto observation = is_taken[place] ? by_rank.end() : by_rank.find((*group.ranks)[place]);
        if (observation != by_rank.end())
          group.seen_members.push_back({.observation = observation->second, .place = MemberRank{place}});
      }
      std::ranges::sort(group.seen_members, {}, &SeenMember::place);
    }
    return std::move(groups_);
  }

 private:
  static constexpr MemberRank kNoPlace{-1};

  std::optional<MemberRank> place_in(const RankList& ranks, GlobalRank rank) {
    auto& places = places_[ranks.get()];
    if (places.empty()) {
      for (std::size_t place = 0; place < ranks->size(); ++place)
        places[(*ranks)[place]] = MemberRank{static_cast<std::int32_t>(place)};
    }
    const auto found = places.find(rank);
    return found == places.end() ? std::nullopt : std::optional(found->second);
  }

  RankList list_for(const SeenGroup& seen, GlobalRank rank) {
    if (seen.ranks != nullptr && place_in(seen.ranks, rank)) return seen.ranks;
    for (const RankList& ranks : lists_named_[seen.key]) {
      if (place_in(ranks, rank)) return ranks;
    }
    const bool is_in_order = !seen.place || static_cast<std::int32_t>(*seen.place) == static_cast<std::int32_t>(rank);
    return is_default_group(seen.key, seen.description) || (seen.size == world_size_ && is_in_order) ? everyone_
                                                                                                     : nullptr;
  }

  static bool has_calls(const JointGroup& group) {
    return std::ranges::any_of(group.seen_members, [](const SeenMember& seen_member) {
      return !seen_member.collectives.empty() || !seen_member.transfers.empty() || seen_member.seen->error != 0;
    });
  }

  // Members that were matched wrongly would look like a mismatch, so in doubt their calls stay apart.
  static bool settle_places(JointGroup& group) {
    const bool are_known = std::ranges::count(group.seen_members, kNoPlace, &SeenMember::place) == 0;
    std::int32_t next = 0;
    for (SeenMember& seen_member : group.seen_members) {
      if (are_known) break;
      seen_member.place = MemberRank{next++};
      for (SeenCall* call : std::exchange(seen_member.transfers, {})) call->is_unmatched = true;
    }
    std::ranges::sort(group.seen_members, {}, &SeenMember::place);
    group.size = std::max(group.size, static_cast<std::int32_t>(group.seen_members.back().place) + 1);
    if (std::ranges::adjacent_find(group.seen_members, {}, &SeenMember::place) == group.seen_members.end()) return true;
    for (const SeenMember& seen_member : group.seen_members) {
      for (SeenCall* call : seen_member.collectives) call->is_unmatched = true;
      for (SeenCall* call : seen_member.transfers) call->is_unmatched = true;
    }
    return false;
  }

  std::int32_t world_size_;
  RankList everyone_;
  std::vector<JointGroup> groups_;
  std::map<std::pair<std::string_view, const void*>, std::size_t> indices_;
  std::unordered_map<std::string_view, std::set<RankList>> lists_named_;
  std::unordered_map<const void*, std::unordered_map<GlobalRank, MemberRank>> places_;
};

}  // namespace

SeenCall* SeenMember::collective_at(std::uint64_t index) const {
  const auto found = std::ranges::lower_bound(collectives, index, {}, &SeenCall::index);
  return found != collectives.end() && (*found)->index == index ? *found : nullptr;
}

SeenCall* SeenMember::first_pending() const {
  const auto found = std::ranges::find(collectives, trace::Progress::pending, &SeenCall::progress);
  return found == collectives.end() ? nullptr : *found;
}

const SeenMember* JointGroup::seen_member_at(MemberRank place) const {
  const auto found = std::ranges::lower_bound(seen_members, place, {}, &SeenMember::place);
  return found != seen_members.end() && found->place == place ? &*found : nullptr;
}

std::optional<GlobalRank> JointGroup::rank_at(MemberRank place) const {
  if (const SeenMember* seen_member = seen_member_at(place)) return seen_member->observation->rank;
  const auto index = static_cast<std::size_t>(place);
  return ranks != nullptr && index < ranks->size() ? std::optional((*ranks)[index]) : std::nullopt;
}

std::vector<JointGroup> join_groups(std::vector<Observation>& observations, std::int32_t world_size) {
  GroupJoiner joiner(world_size);
  for (const Observation& observation : observations) {
    for (const SeenGroup& seen : observation.groups) joiner.announce(seen);
  }
  for (Observation& observation : observations) joiner.add(observation);
  return joiner.finish(observations);
}

Links find_links(const JointGroup& group) {
  Links links;
  for (const SeenMember& seen_member : group.seen_members) {
    for (SeenCall* call : seen_member.transfers) {
      const MemberRank peer{call->signature.peer};
      if (call->signature.operation == trace::Operation::send) {
        links[{seen_member.place, peer}].sends.push_back(call);
      } else {
        links[{peer, seen_member.place}].receives.push_back(call);
      }
    }
  }
  return links;
}

}  // namespace whyhang
