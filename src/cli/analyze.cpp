#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "analyzer/diagnose/diagnose.h"
#include "cli/options.h"
#include "cli/progress_line.h"
#include "report/report.h"

namespace whyhang::cli {
namespace {

Evidence gather_with_progress(const std::vector<std::filesystem::path>& paths) {
  ProgressLine progress;
  return gather_evidence(paths, [&](std::size_t done, std::size_t files) {
    progress.show(fmt::format("whyhang: read {} of {} files", done, files));
  });
}

}  // namespace

int analyze(const AnalyzeOptions& options, const JobOptions& job, const ReportOptions& report_options) {
  Evidence evidence = gather_with_progress(options.paths);
  choose_jobs(evidence);
  const Seconds timeout = std::min(job.timeout.value_or(kRunTimeout), evidence.longest_timeout);
  const RuleLog to_stderr = [](const std::string& line) { std::cerr << line + "\n"; };
  Report report{diagnose(evidence.jobs, timeout, job.allowances, options.verbose ? to_stderr : nullptr), options.paths};
  std::vector<std::string>& remarks = report.diagnosis.remarks;
  remarks.insert(remarks.end(), evidence.remarks.begin(), evidence.remarks.end());
  report.kind_of_sources = evidence.kind;
  report.skipped = evidence.skipped;
  if (options.buckets) report.buckets = list_buckets(evidence.jobs);
  return ReportSink(report_options).deliver(std::move(report), evidence.jobs);
}

}  // namespace whyhang::cli
