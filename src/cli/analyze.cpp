#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "analyzer/diagnose.h"
#include "analyzer/ingest/trace_watcher.h"
#include "analyzer/rules/phrases.h"
#include "cli/report/report.h"

namespace whyhang::cli {
namespace {

using namespace std::chrono_literals;

// Long enough for a heartbeat, and for a snapshot of one.
constexpr auto kTimeBetweenReads = 700ms;

bool any_may_be_alive(const std::vector<Job>& jobs) {
  return std::ranges::any_of(jobs, [](const Job& job) {
    return std::ranges::any_of(job.processes, [](const Process& process) { return !process.has_ended(); });
  });
}

}  // namespace

int analyze(const std::vector<std::filesystem::path>& paths, double timeout, bool buckets,
            const ReportOptions& report_options) {
  const TraceFiles files = find_trace_files(paths, "");
  TraceWatcher watcher;
  const auto read = [&] {
    std::vector<Job> jobs;
    jobs.reserve(files.jobs.size());
    for (const JobFiles& job : files.jobs) jobs.push_back(watcher.read(job));
    return jobs;
  };
  std::vector<Job> jobs = read();
  if (any_may_be_alive(jobs)) {
    std::this_thread::sleep_for(kTimeBetweenReads);
    jobs = read();
  }
  Report report{diagnose(jobs, timeout, report_options.allowances), paths};
  if (files.older_files > 0) {
    report.diagnosis.remarks.push_back(
        fmt::format("left out {} of earlier runs", count_of(files.older_files, "trace")));
  }
  if (buckets) report.buckets = list_buckets(jobs);
  return ReportSink(report_options).deliver(report);
}

}  // namespace whyhang::cli
