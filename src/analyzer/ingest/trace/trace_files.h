// Finds trace files and sorts them into jobs. Nothing is matched across runs or restart attempts.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace whyhang {

using JobFiles = std::vector<std::filesystem::path>;

using DamagedFiles = std::map<std::filesystem::path, std::string>;  // with what is wrong

struct TraceFiles {
  std::vector<JobFiles> jobs;  // those that ranks have started, and then the others; each from the oldest
  std::size_t older_files = 0;
  DamagedFiles damaged;
  // Of the last job:
  std::filesystem::path lowest_rank;
  std::set<std::string> invocations;
};

// With an invocation, the jobs that it started. Without, those of the newest invocation, or else the newest job and
// what its ranks have started.
TraceFiles sort_trace_files(std::span<const std::filesystem::path> files, const std::string& invocation);
// Likewise, of the traces in these folders. Throws trace::ReadError.
TraceFiles find_trace_files(std::span<const std::filesystem::path> paths, const std::string& invocation);

// The traces in its folder that are of one job with this one, oldest first.
JobFiles find_job_of(const std::filesystem::path& trace);

}  // namespace whyhang
