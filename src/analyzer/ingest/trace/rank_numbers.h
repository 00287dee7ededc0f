// Gives each process of a job one rank, though it has another in each of its worlds.
#pragma once

#include <span>
#include <vector>

#include "analyzer/ingest/trace/communicators.h"
#include "analyzer/ingest/trace/worlds.h"
#include "analyzer/model/job.h"

namespace whyhang {

// Also sets the job's size, and makes what each process has named by its own worlds comparable with the others'.
// `traced` has the job's processes in their order.
void number_ranks(Job& job, std::span<const TracedProcess> traced, std::vector<Membership>& memberships);

}  // namespace whyhang
