// What a monitor writes into the traces of its job's ranks.
#pragma once

#include <span>

#include "analyzer/ingest/trace/trace_files.h"
#include "analyzer/model/finding.h"
#include "analyzer/model/job.h"

namespace whyhang {

// As traces name it.
std::string own_host();

// A rank that a signal ends cannot write its last snapshot, and its live trace is on a node that the job is about to
// lose. This moves those of this machine into the folder. `job` was read from `files`. A failure loses nothing.
void rescue_live_traces(const Job& job, const JobFiles& files);

// Whether this machine's ranks make snapshots, and have lately neither stalled nor been asked for their histories. It
// does not touch the trace folder.
bool is_own_host_calm(const std::filesystem::path& trace_folder);

// Says in the traces that this invocation ends its ranks, or their peers' errors would make them look like the cause.
void record_own_kill(const Job& job, const JobFiles& files, std::string_view invocation);

// Has the ranks whose stacks the finding shows add their native ones, as far as they run on this machine. Returns
// whether any has, and so whether the traces are worth reading again.
bool ask_for_native_stacks(const Finding& finding, std::span<const JobFiles> jobs);

}  // namespace whyhang
