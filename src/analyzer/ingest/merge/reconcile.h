// Makes the observations of a job agree on what each rank has issued and finished.
#pragma once

#include <unordered_map>
#include <vector>

#include "analyzer/ingest/merge/joint_groups.h"

namespace whyhang {

// Ranks that cannot be of the same moment as most of their peers.
Ranks find_ranks_out_of_step(const std::vector<JointGroup>& groups);

// Afterwards every call is finished or pending, and transfers have indices. A seen member still has no count where its
// observation may have left the group out.
void reconcile(std::vector<JointGroup>& groups, std::vector<Observation>& observations);

// What a member that says nothing of a group is taken to have issued: all that the others have finished.
std::uint64_t presumed_count(const JointGroup& group);

// For each rank that has one, a pending call that its peers have left behind.
std::unordered_map<const Observation*, const SeenCall*> find_overtaken_calls(const std::vector<JointGroup>& groups);

}  // namespace whyhang
