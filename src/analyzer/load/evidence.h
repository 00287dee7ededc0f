// Everything that `whyhang analyze` is given, as jobs.
#pragma once

#include <chrono>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "analyzer/load/input_files.h"
#include "analyzer/load/observed_job.h"
#include "analyzer/model/finding.h"

namespace whyhang {

struct TracedEvidence;

struct Evidence {
  std::vector<Job> jobs;                   // of the traces
  std::vector<ObservedJob> observed_jobs;  // one for each other kind of files
  std::vector<LoggedRun> logs;             // for what they say of the machines
  std::string kind = "traces";             // of the files that the jobs come from
  std::vector<Skipped> skipped;
  std::vector<std::string> remarks;
  Seconds longest_timeout = 0;             // ranks that print their state have passed their job's own
  std::shared_ptr<TracedEvidence> traced;  // for another read
};

// Long enough for a heartbeat, and for a snapshot of one.
inline constexpr std::chrono::milliseconds kTimeBetweenReads{700};

// If ranks may be alive, this takes long enough to see their heartbeats. Throws InputError, with a whole sentence, if a
// given path cannot be read, or if the only evidence is damaged.
Evidence gather_evidence(std::span<const std::filesystem::path> paths, const ShowProgress& show_progress,
                         std::chrono::milliseconds time_between_reads = kTimeBetweenReads);

// Of a wide job most ranks are known only by their summaries. If the findings blame such ranks, this reads the jobs
// again with their histories, and returns true.
bool read_histories_behind(std::span<const Finding> findings, Evidence& evidence);

}  // namespace whyhang
