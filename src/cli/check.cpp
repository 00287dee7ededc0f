#include <algorithm>
#include <cstring>

#include "cli/options.h"
#include "monitor/watched_job.h"
#include "report/report.h"

namespace whyhang::cli {
namespace {

// The verdict is taken before the kill, since the kill is no part of the job's story.
Diagnosis watch_until_decided(WatchedJob& job) {
  while (true) {
    const auto signal = job.tree().wait(job.pause());
    if (job.tree().status()) return job.conclude();
    if (signal && signal->si_signo != SIGUSR1 && signal->si_signo != SIGUSR2) {
      Diagnosis diagnosis = job.conclude();
      diagnosis.verdict = std::max(diagnosis.verdict, Verdict::inconclusive);
      diagnosis.remarks.insert(diagnosis.remarks.begin(),
                               std::string("the check was cut short by a signal: ") + strsignal(signal->si_signo));
      return diagnosis;
    }
    if (signal) job.tree().forward(*signal);
    auto diagnosis = job.poll();
    const auto ends_job = [&](const Finding& finding) {
      return finding.severity == Severity::error && !finding.is_latent() &&
             job.is_past_recovery(finding, diagnosis->running);
    };
    if (diagnosis && std::ranges::any_of(diagnosis->findings, ends_job))
      return job.monitor().with_native_stacks(std::move(*diagnosis));
  }
}

}  // namespace

int check(const JobOptions& options, const ReportOptions& report_options) {
  ReportSink sink(report_options);  // first, so that a bad path is found before the job has run
  WatchedJob job(options, kCheckTimeout, {.stdout_to_stderr = sink.needs_stdout_alone(), .ends_with_us = true});
  Diagnosis diagnosis = watch_until_decided(job);
  if (job.tree().status() && diagnosis.running) {
    diagnosis.verdict = std::max(diagnosis.verdict, Verdict::inconclusive);
    diagnosis.remarks.emplace_back("the command ended while ranks were still running; make it wait for them");
  }
  job.end_processes();
  diagnosis.running = false;
  return sink.deliver({diagnosis, {options.directory}}, job.monitor().jobs());
}

}  // namespace whyhang::cli
