#pragma once

#include <span>

#include "analyzer/ingest/logs/log_statement.h"
#include "analyzer/model/job.h"

namespace whyhang {

// Gives the job the events that may be its own, each with its host and rank as far as the logs and the job tell.
void add_machine_events(std::span<const LoggedRun> logs, Job& job);

}  // namespace whyhang
