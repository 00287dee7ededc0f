#pragma once

#include <span>

#include "analyzer/ingest/trace/trace_files.h"
#include "analyzer/model/finding.h"

namespace whyhang {

// Has the ranks whose stacks the finding shows add their native ones, as far as they run on this host. Returns whether
// any has, and so whether the traces are worth reading again.
bool ask_for_native_stacks(const Finding& finding, std::span<const JobFiles> jobs);

}  // namespace whyhang
