// The histories of a wide job are too large to read, and most say the same. So all ranks are read from their summaries,
// and only some in full: those whose state is rare, and an even sample of the rest, which keeps the majority a
// majority.
#pragma once

#include <unordered_set>
#include <vector>

#include "analyzer/ingest/trace/trace_location.h"
#include "analyzer/model/finding.h"
#include "analyzer/model/job.h"

namespace whyhang {

using TraceKeys = std::unordered_set<std::uint64_t>;

// By place in `files`. About `count` are chosen, beside the `wanted` ones and those that have no summary.
std::vector<bool> choose_histories(const JobFiles& files, std::size_t count, const TraceKeys& wanted);

// Has each model and wrapping count only the replicas that were read in full, if no rank lacks a trace.
void count_replicas_within_sample(Job& job);

// Those of some of the blamed ranks and of their peers, unless enough of the former were read. Where the finding rests
// on histories alone, enough peers are needed too. `job` was read from
// `files`.
TraceKeys find_lacking_histories(const Job& job, const JobFiles& files, const Finding& finding);

}  // namespace whyhang
