#include <fmt/format.h>

#include "analyzer/model/words.h"
#include "cli/barriers_launch.h"
#include "cli/progress_line.h"
#include "report/report.h"

namespace whyhang::cli {

int barriers(const BarrierOptions& options, const ReportOptions& report_options) {
  const barrier::Request request = parse_request(options);
  barrier::Result total;
  std::vector<std::string> other_names;
  for (const std::filesystem::path& file : options.files) {
    ProgressLine line;
    const auto module = barrier::Module::from_file(file);
    total.add(module.check_all(options.kernel, request, [&](double fraction, const KernelTally& tally) {
      line.show(fmt::format("{}: {:.0f}%, {}, {} noted", file.filename().string().substr(0, 40), 100 * fraction,
                            count_of(tally.analysed + tally.skipped, "kernel"), tally.noted));
    }));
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
