#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "analyzer/diagnose.h"
#include "analyzer/ingest/evidence.h"
#include "cli/report/report.h"

namespace whyhang::cli {
namespace {

// One line on a terminal, which appears only if the reading takes a while and leaves nothing behind.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (is_shown_) std::fputs("\r\x1b[K", stderr);
  }

  void show(std::size_t done, std::size_t files) {
    const auto now = std::chrono::steady_clock::now();
    if (!is_terminal_ || now - last_change_ < kPeriod) return;
    std::fputs(fmt::format("\r\x1b[Kwhyhang: read {} of {} files", done, files).c_str(), stderr);
    last_change_ = now;
    is_shown_ = true;
  }

 private:
  static constexpr std::chrono::milliseconds kPeriod{200};

  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  bool is_shown_ = false;
  std::chrono::steady_clock::time_point last_change_ = std::chrono::steady_clock::now();
};

Evidence gather_with_progress(const std::vector<std::filesystem::path>& paths) {
  ProgressLine progress;
  return gather_evidence(paths, [&](std::size_t done, std::size_t files) { progress.show(done, files); });
}

}  // namespace

int analyze(const std::vector<std::filesystem::path>& paths, double timeout, bool buckets,
            const ReportOptions& report_options) {
  const Evidence evidence = gather_with_progress(paths);
  Report report{diagnose(evidence.jobs, std::min(timeout, evidence.longest_timeout), report_options.allowances), paths};
  std::vector<std::string>& remarks = report.diagnosis.remarks;
  remarks.insert(remarks.end(), evidence.remarks.begin(), evidence.remarks.end());
  report.kind_of_sources = evidence.kind;
  report.skipped = evidence.skipped;
  if (buckets) report.buckets = list_buckets(evidence.jobs);
  return ReportSink(report_options).deliver(report);
}

}  // namespace whyhang::cli
