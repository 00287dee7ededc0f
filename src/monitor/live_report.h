// The report of `run`, which is kept current while the job runs. No failure to write it ends the job.
#pragma once

#include <chrono>
#include <string>

#include "monitor/job_monitor.h"
#include "report/report_options.h"

namespace whyhang {

class LiveReport {
 public:
  // Throws UsageError if the file cannot be created.
  LiveReport(ReportOptions options, std::filesystem::path traces);

  bool needs_stdout_alone() const { return options_.file.empty() && options_.format != "text"; }
  bool has_file() const { return !options_.file.empty(); }
  // At once if the findings have changed, and otherwise from time to time.
  void update(Diagnosis diagnosis, const JobMonitor& monitor);
  // Another copy of `run` watches the job now, so what this one has written would grow stale.
  void withdraw();
  void conclude(const Diagnosis& diagnosis, const JobMonitor& monitor);

 private:
  void write(const Diagnosis& diagnosis, const JobMonitor& monitor);

  ReportOptions options_;
  std::filesystem::path traces_;
  bool is_replaceable_ = false;  // as a pipe or a terminal is not, which gets the last report alone
  std::string gist_;
  std::chrono::steady_clock::time_point due_;
  std::optional<std::uint64_t> own_inode_;
  bool has_warned_ = false;
};

}  // namespace whyhang
