// Reads a trace's kernel launches.
#pragma once

#include <optional>
#include <vector>

#include "analyzer/ingest/trace/trace_refs.h"

namespace whyhang {

std::vector<KernelLaunch> read_distinct_launches(const TraceRefs& refs);
std::optional<KernelLaunch> read_oldest_unfinished_launch(const TraceRefs& refs);

}  // namespace whyhang
