#include <fmt/format.h>

#include "analyzer/model/words.h"
#include "cli/barriers_launch.h"
#include "cli/progress_line.h"
#include "report/report.h"

namespace whyhang::cli {

namespace {

void refuse_unknown_kernel(const barrier::Module& module, const std::string& wanted) {
  std::vector<std::string> names;
  for (const barrier::KernelName& kernel : module.kernels()) names.push_back(kernel.name.substr(0, 80));
  if (!names.empty())
    throw UsageError(fmt::format("no kernel has `{}` in its name; choose among {}", wanted, list_some(names)));
}

}  // namespace

int barriers(const BarrierOptions& options, const ReportOptions& report_options) {
  const barrier::Request request = parse_request(options);
  const barrier::CodeChoice choice{barrier::architecture_of(options.target.value_or("")), options.reads_machine_code};
  barrier::Result total;
  {
    ProgressLine line;
    const auto module = barrier::Module::from_paths(options.files, choice);
    const std::string name =
        options.files.front().filename().string().substr(0, 40) + (options.files.size() > 1 ? " and more" : "");
    total = module.check_all(options.kernel, request, [&](double fraction, const KernelTally& tally) {
      line.show(fmt::format("{}: {:.0f}%, {}, {} noted", name, 100 * fraction,
                            count_of(tally.analysed + tally.skipped, "kernel"), tally.noted));
    });
    if (total.tally.analysed + total.tally.skipped == 0) refuse_unknown_kernel(module, options.kernel);
  }
  if (!options.lists_each_kernel) total.fold();
  const Verdict verdict = total.verdict();
  return ReportSink(report_options)
      .deliver({{.verdict = verdict, .findings = std::move(total.findings), .kernels = total.tally}, options.files});
}

}  // namespace whyhang::cli
