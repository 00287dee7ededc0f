// The groups that several observations speak of, with each member's calls in them.
#pragma once

#include <map>
#include <vector>

#include "analyzer/ingest/common/observation.h"

namespace whyhang {

struct SeenMember {
  Observation* observation = nullptr;
  const SeenGroup* seen = nullptr;  // null if the observation does not name the group
  MemberRank place{};
  std::optional<std::uint64_t> issued;
  std::vector<SeenCall*> collectives;  // by index
  std::vector<SeenCall*> transfers;    // in order

  SeenCall* collective_at(std::uint64_t index) const;
  SeenCall* first_pending() const;
};

struct JointGroup {
  std::string name;
  BackendName backend;
  RankList ranks;  // null if only the seen members are known
  std::int32_t size = 0;
  std::vector<SeenMember> seen_members;       // by place
  std::optional<std::uint64_t> disagreement;  // the first index at which signatures differ, once reconciled

  const SeenMember* seen_member_at(MemberRank place) const;
  std::optional<GlobalRank> rank_at(MemberRank place) const;
};

// Only groups in which a call is known. Every observation that a group's list names has a seen member. Calls whose
// group cannot be told are marked as unmatched.
std::vector<JointGroup> join_groups(std::vector<Observation>& observations, std::int32_t world_size);

// The sends from one member to another, and the receives that take them.
struct Link {
  std::vector<SeenCall*> sends;
  std::vector<SeenCall*> receives;
};
using Links = std::map<std::pair<MemberRank, MemberRank>, Link>;  // by sender and receiver
Links find_links(const JointGroup& group);

}  // namespace whyhang
