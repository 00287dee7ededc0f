#pragma once

#include "analyzer/ingest/trace_refs.h"
#include "analyzer/model/replica.h"

namespace whyhang {

// All but its links to the process, the member and the calls.
Replica read_replica(TraceRefs& refs, trace::Ref ref, const trace::ModelEntry& model);

std::vector<Wrapping> read_wrappings(TraceRefs& refs);

}  // namespace whyhang
