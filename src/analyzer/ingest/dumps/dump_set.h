// Makes one account of a heap of Flight Recorder dumps, which hold neither their rank nor their run.
#pragma once

#include <vector>

#include "analyzer/ingest/common/observation.h"

namespace whyhang {

Account account_of_dumps(std::vector<Observation> dumps, std::vector<Skipped>& skipped);

// Whether a file that could not be read is named like one of these dumps, but for its numbers.
bool is_named_like_a_dump(const std::string& name, const std::vector<Observation>& dumps);

}  // namespace whyhang
