// A rank that a signal ends cannot write its last snapshot, and its live trace is on a node that the job is about to
// lose.
#pragma once

#include "analyzer/ingest/trace/trace_files.h"
#include "analyzer/model/job.h"

namespace whyhang {

// Moves the live traces of this host's dead ranks into the folder. `job` was read from `files`. A failure loses
// nothing.
void rescue_live_traces(const Job& job, const JobFiles& files);

// Says in the traces that this invocation ended their ranks, or their peers' errors would make them look like the
// cause.
void record_own_kill(const JobFiles& files, std::string_view invocation, bool were_stopped = false);

}  // namespace whyhang
