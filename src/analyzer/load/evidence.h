// Everything that `whyhang analyze` is given, as jobs.
#pragma once

#include <chrono>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "analyzer/load/input_files.h"
#include "analyzer/load/observed_job.h"

namespace whyhang {

struct Evidence {
  std::vector<Job> jobs;                   // of the traces
  std::vector<ObservedJob> observed_jobs;  // one for each other kind of files
  std::vector<LoggedRun> logs;             // for what they say of the machines
  std::string kind = "traces";             // of the files that the jobs come from
  std::vector<Skipped> skipped;
  std::vector<std::string> remarks;
  Seconds longest_timeout = 0;  // ranks that print their state have passed their job's own
};

// Long enough for a heartbeat, and for a snapshot of one.
inline constexpr std::chrono::milliseconds kTimeBetweenReads{700};

// If ranks may be alive, this takes long enough to see their heartbeats. Throws InputError, with a whole sentence, if a
// given path cannot be read, or if the only evidence is damaged.
Evidence gather_evidence(std::span<const std::filesystem::path> paths, const ShowProgress& show_progress,
                         std::chrono::milliseconds time_between_reads = kTimeBetweenReads);

}  // namespace whyhang
