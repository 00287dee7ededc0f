#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "analyzer/diagnose/diagnose.h"
#include "cli/allocator/allocator.h"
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
  prefer_huge_pages();
  Evidence evidence = gather_with_progress(options.paths);
  choose_jobs(evidence);
  const Seconds timeout = std::min(job.timeout.value_or(kRunTimeout), evidence.longest_timeout);
  const RuleLog to_stderr = [](const std::string& line) { std::cerr << line + "\n"; };
  const auto judge = [&] {
    return diagnose(evidence.jobs, timeout, job.allowances, options.verbose ? to_stderr : nullptr);
  };
  Report report{judge(), options.paths};
  if (read_histories_behind(report.diagnosis.findings, evidence)) report.diagnosis = judge();
  std::vector<std::string>& remarks = report.diagnosis.remarks;
  remarks.insert(remarks.end(), evidence.remarks.begin(), evidence.remarks.end());
  report.kind_of_sources = evidence.kind;
  report.skipped = evidence.skipped;
  if (options.buckets) report.buckets = list_buckets(evidence.jobs);
  const int exit_code = ReportSink(report_options).deliver(std::move(report), evidence.jobs);
  // Freeing a wide job piece by piece takes a tenth of the whole time, and the process is about to end.
  [[maybe_unused]] static const auto* const volatile left_to_the_exit = new std::vector(std::move(evidence.jobs));
  return exit_code;
}

}  // namespace whyhang::cli
