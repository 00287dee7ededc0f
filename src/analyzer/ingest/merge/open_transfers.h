// Some sources show that a send or a receive was issued, and never whether it finished: NCCL's log, and the dumps of a
// backend that does not tell the recorder.
#pragma once

#include <vector>

#include "analyzer/ingest/merge/joint_groups.h"

namespace whyhang {

// Makes each such transfer finished or pending. `links` are by group, and the collectives must be settled.
void infer_transfers(const std::vector<JointGroup>& groups, const std::vector<Links>& links,
                     std::vector<Observation>& observations);

}  // namespace whyhang
