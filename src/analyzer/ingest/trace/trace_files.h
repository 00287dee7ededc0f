// Finds trace files and sorts them into jobs. Nothing is matched across runs or restart attempts.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "analyzer/ingest/trace/trace_location.h"

namespace whyhang {

using DamagedFiles = std::map<std::filesystem::path, std::string>;  // with what is wrong

struct TraceFiles {
  std::vector<JobFiles> jobs;  // those that ranks have started, and then the others; each from the oldest
  std::size_t older_files = 0;
  DamagedFiles damaged;
  std::unordered_map<std::string, std::shared_ptr<const trace::HostFile>> host_files;  // all, by path
  // Of the last job:
  TraceLocation lowest_rank;
  std::set<std::string> invocations;
};

// With an invocation, the jobs that it started. Without, those of the newest invocation, or else the newest job and
// what its ranks have started. What has not changed since an `earlier` listing is not read again.
TraceFiles sort_trace_files(std::span<const std::filesystem::path> files, const std::string& invocation,
                            const TraceFiles& earlier = {});
// Likewise, of the traces in these folders. Throws trace::ReadError.
TraceFiles find_trace_files(std::span<const std::filesystem::path> paths, const std::string& invocation,
                            const TraceFiles& earlier = {});

// Only the job of the newest process with that id on that host, if the folder has one.
TraceFiles find_job_of(const std::filesystem::path& folder, const std::string& host, std::uint32_t pid,
                       const TraceFiles& earlier = {});

}  // namespace whyhang
