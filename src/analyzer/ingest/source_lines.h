#pragma once

#include <cstdint>

#include "analyzer/model/finding.h"

namespace whyhang {

// Fills in each location's source text. A file that changed after the job started is left out, since its lines may
// have moved.
void quote_source(Finding& finding, std::uint64_t job_started_unix_time_ns);

}  // namespace whyhang
