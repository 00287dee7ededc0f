#pragma once

#include "analyzer/model/finding.h"
#include "analyzer/model/job.h"

namespace whyhang {

// In a wide job, the rules about models and stacks see only the ranks that were read in full. If they blame all of
// those that are in one state, this adds the other ranks in that state.
void extend_to_summaries(Finding& finding, const Job& job);

}  // namespace whyhang
