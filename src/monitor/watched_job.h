// What `run` and `check` share: a command that is recorded, and a verdict that is kept up to date.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "monitor/job_monitor.h"
#include "monitor/kernel_log.h"
#include "monitor/launch/process_tree.h"
#include "monitor/launch/recording.h"
#include "monitor/shared_watch.h"

namespace whyhang {

class WatchedJob {
 public:
  WatchedJob(const JobOptions& options, double default_timeout, ProcessTree::Options tree_options,
             HistoryRequests::When asks = HistoryRequests::When::hosts_disagree);

  ProcessTree& tree() { return tree_; }
  JobMonitor& monitor() { return monitor_; }
  // Between two polls.
  std::chrono::milliseconds pause() const { return pause_; }
  // Reads the traces if that is due, and returns the diagnosis if it has an error that more waiting would not change.
  std::optional<Diagnosis> poll();
  // That of the latest poll, if it had no error. None either where another invocation does the reading.
  const std::optional<Diagnosis>& calm_diagnosis() const { return calm_diagnosis_; }
  bool is_follower() const { return is_follower_; }
  // Whether the latest poll has left the trace folder alone. A follower on a calm host mostly does.
  bool is_resting() const { return is_resting_; }
  // Whether the latest read showed a job with all its ranks in good health.
  bool is_clear() const { return is_clear_; }
  // Equal for as long as the command is at one attempt of one job.
  std::filesystem::path latest_job() const {
    const std::vector<JobFiles>& jobs = monitor_.files().jobs;
    return jobs.empty() ? std::filesystem::path() : jobs.back().front().name();
  }
  // Whether the command has ended, and the last of its ranks have had a moment to end too.
  bool is_over();
  // Once the command has ended or was killed.
  Diagnosis conclude();

  // This may be one of many invocations in a job. poll() leaves the reading to another where it can.
  bool is_shared() const { return monitor_.files().invocations.size() > 1; }
  const std::string& invocation() const { return invocation_; }
  // Whether it falls to this invocation to tell that.
  bool claim_report_of(const Finding& root) const { return !is_shared() || monitor_.claim_report_of(root); }
  bool claim_note(const Finding& note) const { return !is_shared() || monitor_.claim_note(note); }
  bool claim_final_report() const { return !is_shared() || monitor_.claim_final_report(); }
  // Like conclude(), but nothing where the last word falls to another invocation.
  std::optional<Diagnosis> conclude_for_all();

  // All of this invocation's. Their traces are left in the folder.
  void end_processes();
  // Only its ranks of that job, with their children. Returns the programs that they ran.
  std::set<std::filesystem::path> end_ranks_of(const Job& job);

 private:
  void save_ended_traces();

  std::filesystem::path directory_;
  std::string invocation_;
  double timeout_;
  KernelLog kernel_log_;
  ProcessTree tree_;
  JobMonitor monitor_;
  WatchLease lease_;
  std::optional<Diagnosis> calm_diagnosis_;
  bool is_follower_ = false;
  bool is_resting_ = false;
  std::chrono::steady_clock::time_point lease_read_;
  std::optional<std::chrono::steady_clock::time_point> command_ended_;
  std::chrono::milliseconds pause_;
  bool is_clear_ = false;
};

}  // namespace whyhang
