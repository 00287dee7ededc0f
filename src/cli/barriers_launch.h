// Reads the options of `whyhang barriers` that describe a launch.
#pragma once

#include "analyzer/barrier/check.h"
#include "cli/options.h"

namespace whyhang::cli {

// Throws UsageError.
barrier::Request parse_request(const BarrierOptions& options);

}  // namespace whyhang::cli
