// Makes one account of what the logs of PyTorch and the launchers say.
#pragma once

#include <vector>

#include "analyzer/ingest/formats/log_statement.h"

namespace whyhang {

// Whether a file says anything of how a job ended.
bool is_evidence(const LoggedRun& log);

Account account_of_torch_logs(std::vector<LoggedRun> logs, std::vector<Skipped>& skipped);

}  // namespace whyhang
