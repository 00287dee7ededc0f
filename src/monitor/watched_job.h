// What `run` and `check` share: a command that is recorded, and a verdict that is kept up to date.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "monitor/job_monitor.h"
#include "monitor/launch/process_tree.h"
#include "monitor/launch/recording.h"
#include "monitor/shared_watch.h"

namespace whyhang {

class WatchedJob {
 public:
  WatchedJob(const JobOptions& options, double default_timeout, ProcessTree::Options tree_options);

  ProcessTree& tree() { return tree_; }
  JobMonitor& monitor() { return monitor_; }
  // Long enough to keep the reading of traces a small share of one core.
  std::chrono::milliseconds pause() const { return pause_; }
  // Reads the traces, and returns the diagnosis if it has an error that more waiting would not change.
  std::optional<Diagnosis> poll();
  // For a finding of the latest poll: whether the job has had its time to restart or to end by itself.
  bool is_past_recovery(const Finding& finding, bool is_running) const;
  // Whether the latest read showed a job with all its ranks in good health.
  bool is_clear() const { return is_clear_; }
  // Equal for as long as the command is at one attempt of one job.
  std::filesystem::path latest_job() const {
    const std::vector<JobFiles>& jobs = monitor_.files().jobs;
    return jobs.empty() ? std::filesystem::path() : jobs.back().front();
  }
  // Once the command has ended or was killed.
  Diagnosis conclude();

  // For `run`, which may be one of many in a job. From now on poll() leaves the reading to another where it can.
  void share_the_watch() { lease_.emplace(directory_, invocation_); }
  // Whether it falls to this invocation to tell that.
  bool claim_report_of(const Finding& root) const { return !is_shared() || monitor_.claim_report_of(root); }
  bool claim_final_report() const { return !is_shared() || monitor_.claim_final_report(); }
  void end_processes();  // of this invocation
  // Also leaves their traces in the folder, for the other invocations.
  void kill();
  // Like conclude(), but nothing where the last word falls to another invocation.
  std::optional<Diagnosis> conclude_for_all();

 private:
  bool is_shared() const { return monitor_.files().invocations.size() > 1; }

  std::filesystem::path directory_;
  std::string invocation_;
  double timeout_;
  ProcessTree tree_;
  JobMonitor monitor_;
  std::optional<WatchLease> lease_;
  std::chrono::milliseconds pause_;
  bool is_clear_ = false;
};

}  // namespace whyhang
