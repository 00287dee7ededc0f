// Follows a running job through its traces. `run`, `check`, `watch` and the reporter that the library starts each have
// one, and differ in what they do with its diagnoses.
#pragma once

#include <chrono>
#include <functional>
#include <map>

#include "analyzer/diagnose/allowance.h"
#include "analyzer/ingest/trace/trace_watcher.h"
#include "monitor/history_requests.h"
#include "monitor/look_schedule.h"
#include "monitor/state_printer.h"

namespace whyhang {

// Equal for two findings that tell the same story.
std::string gist_of(const Finding& finding);

class JobMonitor {
 public:
  struct Options {
    std::function<TraceFiles(const TraceFiles& earlier)> find_traces;
    Seconds timeout = 0;
    Allowances allowances;
    bool only_reads = false;  // it is no part of the job, so it prints no state lines and moves no traces
    HistoryRequests::When asks = HistoryRequests::When::hosts_disagree;
  };
  // A job that has ended and been followed by another is no longer what the command is doing.
  enum class Jobs : std::uint8_t { all, current };

  explicit JobMonitor(Options options) : options_(std::move(options)), requests_(options_.asks) {}

  // Reads the traces. Throws if it cannot.
  Diagnosis look(Jobs which = Jobs::current);
  // Likewise, but a failure becomes a remark, since the job must go on.
  Diagnosis try_to_look(Jobs which = Jobs::current);

  // These are as of the latest look.
  std::span<const Job> jobs() const { return jobs_; }
  // Null if the job has left them.
  const Job* job_of(const Finding& finding) const;
  const JobFiles& files_of(const Job& job) const { return *files_of_jobs_[&job - jobs_.data()]; }
  // Of the jobs that are no longer among them, as they stood when each ended.
  struct PastJob {
    std::vector<Finding> findings;
    std::filesystem::path first_trace;
    bool was_restarted = false;
  };
  const std::map<std::uint64_t, PastJob>& past_jobs() const { return past_jobs_; }
  const TraceFiles& files() const { return files_; }
  bool has_open_state_lines() const { return state_printer_.has_open_state(); }
  // A pause that keeps the reading to about a tenth of one core.
  std::chrono::milliseconds rest() const { return schedule_.rest(); }
  // Whether that is over, or there is reason to cut it short.
  bool is_look_due() { return schedule_.is_due() || has_error(); }

  // Ranks are read one after another, so only what two looks agree on is sure to have been true of all at once. This
  // takes each diagnosis in turn, and is true if it begins with an error that more waiting would not change.
  bool confirms(const Diagnosis& diagnosis);
  // Whether the latest began with an error, confirmed or not, and for how long they have.
  bool has_error() const { return !gist_.empty(); }
  Seconds age_of_error() const { return std::chrono::duration<Seconds>(Clock::now() - first_seen_).count(); }
  void forget_error() { gist_.clear(); }

  // For a finding of the latest look: whether the job has had its time to restart or to end by itself.
  bool is_past_recovery(const Finding& finding, bool is_running) const;
  bool is_hung(const Finding& finding, bool is_running) const;

  // The same diagnosis with the native stacks of the ranks that it finds stuck, for which each of them gets a signal.
  Diagnosis with_native_stacks(Diagnosis diagnosis);
  // Many monitors may follow one job. True for only one of them, which then tells the finding.
  bool claim_report_of(const Finding& root) const;
  bool claim_note(const Finding& note) const;
  bool claim_final_report() const;

 private:
  using Clock = std::chrono::steady_clock;

  Diagnosis look_once(Jobs which);
  void set_past_jobs_aside();

  Options options_;
  TraceWatcher watcher_{TraceOpener::Memory::unchanged_parts};
  HistoryRequests requests_;
  TraceFiles files_;
  std::vector<Job> jobs_;
  std::vector<const JobFiles*> files_of_jobs_;
  std::map<std::uint64_t, PastJob> past_jobs_;
  StatePrinter state_printer_;
  LookSchedule schedule_;
  std::string gist_;
  Clock::time_point first_seen_;
};

}  // namespace whyhang
