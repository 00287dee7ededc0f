#pragma once

#include <cstdint>

#include "analyzer/model/finding.h"

namespace whyhang {

// Fills in each location's source text. A file that changed after the job started is left out, since its lines may
// have moved.
void quote_source(Finding& finding, std::uint64_t job_started_unix_time_ns);

// No lines if the file is missing or has changed since then.
std::vector<std::string> read_source(const std::string& file, std::uint64_t job_started_unix_time_ns);
bool is_unchanged_file(const std::string& file, std::uint64_t since_unix_time_ns, std::int64_t most_bytes);

}  // namespace whyhang
