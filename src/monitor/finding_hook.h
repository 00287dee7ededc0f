// The command of `--on-finding`. It runs in a session of its own, and nothing waits for it while the job runs.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "monitor/job_monitor.h"
#include "monitor/launch/process_tree.h"
#include "trace/private_files.h"

namespace whyhang {

class FindingHook {
 public:
  // An empty command is never run.
  FindingHook(std::string command, ProcessTree& tree) : command_(std::move(command)), tree_(tree) {}

  // For each error that is new, in a diagnosis that the monitor has confirmed.
  void run_for(const Diagnosis& diagnosis, const JobMonitor& monitor);
  // For the errors of jobs that ended before any was confirmed. `last` is null until the command has ended.
  void catch_up(const JobMonitor& monitor, const Diagnosis* last = nullptr);
  // The same stall is new again once the job has gone on.
  void note_all_clear(const JobMonitor& monitor);

  // Copies what the commands print to stderr.
  void relay_output();
  // Gives them a moment to finish, and then leaves them running.
  void finish();

 private:
  void start(const Finding& finding);

  std::string command_;
  ProcessTree& tree_;
  std::set<std::string> reported_;
  std::set<std::string> reported_stalls_;
  std::set<std::uint64_t> jobs_with_errors_;
  std::vector<trace::Descriptor> outputs_;
};

}  // namespace whyhang
