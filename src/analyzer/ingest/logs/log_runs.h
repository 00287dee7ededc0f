// A log collects the runs and restarts of a job, and often nothing marks where one ends.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "analyzer/ingest/logs/log_statement.h"

namespace whyhang {

// Of "E1225 02:54:39" or "W312 09:41:07" near the start of a line, or of a launcher's "[2026-03-12 09:41:07,118]".
std::optional<LogTime> log_time_in(std::string_view line);
// Of "2026-03-12T09:41:07".
std::optional<LogTime> iso_time_of(std::string_view text);
// The same day and hour, in the year that brings it closest to `near`.
LogTime in_year_of(LogTime near, LogTime time);

// The index of the last run's first statement. The statements must be in the order of time.
std::size_t start_of_last_run(std::span<const LogStatement> statements);

// Across files, and the parts of one that was put together from several, only the clock tells runs apart. Returns the
// files of which nothing remains.
std::vector<std::string> drop_earlier_runs(std::vector<LoggedRun>& logs);

// Whether a file says anything of how a job ended.
bool is_evidence(const LoggedRun& log);

// It leaves in `logs` what is of the last run.
Account account_of_torch_logs(std::vector<LoggedRun>& logs, std::vector<Skipped>& skipped);

}  // namespace whyhang
