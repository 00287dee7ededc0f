// Folders collect the files of several runs, and copies of them.
#pragma once

#include <functional>
#include <vector>

#include "analyzer/ingest/common/observation.h"

namespace whyhang {

// Keeps one observation for each rank: the latest. `unit_of` names what was written together, such as a folder or a
// log; where most of a unit is superseded, all of it goes.
void keep_latest_run(std::vector<Observation>& observations,
                     const std::function<std::string(const Observation&)>& unit_of, std::vector<Skipped>& skipped);

}  // namespace whyhang
