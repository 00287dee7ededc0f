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

// The group that the waiter is creating, unless a member has already got through it under an earlier group's name, as
// Gloo may let it. Then it is that member's.
const ProcessGroup& find_disputed_group(const Party& waiter, const Job& job);

// For a disputed group of which a member knows another by the same name. The first caller waits for it.
std::optional<Root> find_group_conflict(const Job& job);

}  // namespace whyhang
