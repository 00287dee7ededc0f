// The exceptions and stacks in a trace.
#pragma once

#include "analyzer/ingest/trace/trace_refs.h"

namespace whyhang {

// After the process's threads.
void read_host_state(TraceRefs& refs, Process& process);

}  // namespace whyhang
