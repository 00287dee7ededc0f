#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "analyzer/rules/phrases.h"
#include "cli/barriers_launch.h"
#include "cli/report/printable.h"
#include "cli/report/report.h"

namespace whyhang::cli {
namespace {

// One line on a terminal, which is gone again before the report.
class ProgressLine {
 public:
  explicit ProgressLine(const std::filesystem::path& file) : name_(printable(file.filename().string().substr(0, 40))) {
    show("reading " + name_);
  }
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { show(""); }

  void update(double fraction, const KernelTally& tally) {
    const auto now = std::chrono::steady_clock::now();
    if (now - shown_ < std::chrono::milliseconds(100)) return;
    shown_ = now;
    show(fmt::format("{}: {:.0f}%, {}, {} noted", name_, 100 * fraction,
                     count_of(tally.analysed + tally.skipped, "kernel"), tally.noted));
  }

 private:
  void show(const std::string& text) const {
    if (is_terminal_) std::fputs(("\r\033[K" + text).c_str(), stderr);
  }

  std::string name_;
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point shown_;
};

}  // namespace

int barriers(const BarrierOptions& options, const ReportOptions& report_options) {
  const barrier::Request request = parse_request(options);
  barrier::Result total;
  std::vector<std::string> other_names;
  for (const std::filesystem::path& file : options.files) {
    ProgressLine line(file);
    const auto module = barrier::Module::from_file(file);
    total.add(module.check_all(options.kernel, request,
                               [&](double fraction, const KernelTally& tally) { line.update(fraction, tally); }));
    if (total.tally.analysed + total.tally.skipped > 0) continue;
    for (const barrier::KernelName& kernel : module.kernels()) other_names.push_back(kernel.name.substr(0, 80));
  }
  if (total.tally.analysed + total.tally.skipped == 0 && !other_names.empty()) {
    throw UsageError(
        fmt::format("no kernel has `{}` in its name; choose among {}", options.kernel, list_some(other_names)));
  }
  const Verdict verdict = total.verdict();
  return ReportSink(report_options)
      .deliver({{.verdict = verdict, .findings = std::move(total.findings), .kernels = total.tally}, options.files});
}

}  // namespace whyhang::cli
