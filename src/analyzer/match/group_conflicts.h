// torch.distributed names a group by how many calls of new_group came before it. So a rank that leaves one out gives
// each later group another name than its peers do, and they never meet.
#pragma once

#include <optional>
#include <vector>

#include "analyzer/match/root.h"

namespace whyhang {

struct GroupDefinition {
  const ProcessGroup* group;
  std::vector<const Process*> by;
};

// The different groups that go by this one's name.
std::vector<GroupDefinition> find_namesakes(const ProcessGroup& group, const Job& job);

// The makers of `own` have left out the call that made `other`, of which they are no members, and have given its name
// to the next.
bool has_skipped(const GroupDefinition& own, const GroupDefinition& other);

// The namesakes that keep a member out of this group for good, if there are any. Since a skipped call shifts every
// later name, they are the first that show one, and otherwise those of the group itself.
std::vector<GroupDefinition> find_dispute(const ProcessGroup& awaited, const Job& job);

// For a disputed group that a rank is creating. The first caller waits for it.
std::optional<Root> find_group_conflict(const Job& job);

}  // namespace whyhang
