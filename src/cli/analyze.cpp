#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "analyzer/diagnose/diagnose.h"
#include "analyzer/load/evidence.h"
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

int analyze(const std::vector<std::filesystem::path>& paths, const JobOptions& job, bool buckets,
            const ReportOptions& report_options) {
  const Evidence evidence = gather_with_progress(paths);
  const Seconds timeout = std::min(job.timeout.value_or(kRunTimeout), evidence.longest_timeout);
  Report report{diagnose(evidence.jobs, timeout, job.allowances), paths};
  std::vector<std::string>& remarks = report.diagnosis.remarks;
  remarks.insert(remarks.end(), evidence.remarks.begin(), evidence.remarks.end());
  report.kind_of_sources = evidence.kind;
  report.skipped = evidence.skipped;
  if (buckets) report.buckets = list_buckets(evidence.jobs);
  return ReportSink(report_options).deliver(std::move(report), evidence.jobs);
}

}  // namespace whyhang::cli
