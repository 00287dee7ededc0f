#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <thread>

#include "cli/options.h"
#include "monitor/verdict_printer.h"
#include "monitor/watched_job.h"

namespace whyhang::cli {
namespace {

int exit_like(int status) {
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, WTERMSIG(status));
  std::signal(WTERMSIG(status), SIG_DFL);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  kill(getpid(), WTERMSIG(status));
  constexpr int kShellSignalBase = 128;
  return kShellSignalBase + WTERMSIG(status);
}

bool is_stopped_within(const std::stop_token& stop, std::chrono::seconds duration) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return std::condition_variable_any().wait_for(lock, stop, duration, [&] { return stop.stop_requested(); });
}

// A trace folder whose server is down blocks whoever reads it. The job must get its signals and its exit all the same.
// So a thread runs this during each read. After a moment it tends the tree in the place of the reader, which must leave
// the tree alone meanwhile. If it outlasts the command by a minute, it ends this process as the command ended.
void stand_in_for_reader(const std::stop_token& stop, ProcessTree& tree) {
  using namespace std::chrono_literals;
  if (is_stopped_within(stop, 1s)) return;
  while (!stop.stop_requested() && !tree.status()) {
    if (const auto signal = tree.wait(200ms)) tree.forward(*signal);
  }
  if (is_stopped_within(stop, 60s)) return;
  std::cerr << "whyhang: no verdict, since the trace folder is slow or does not answer; try `whyhang analyze` later\n";
  std::_Exit(exit_like(*tree.status()));
}

}  // namespace

int run(const JobOptions& options, bool kill_on_hang) {
  WatchedJob job(options, kRunTimeout, {});
  job.share_the_watch();
  VerdictPrinter verdict_printer(options.directory);
  while (!job.tree().status()) {
    if (const auto signal = job.tree().wait(job.pause())) job.tree().forward(*signal);
    std::optional<std::jthread> stand_in(std::in_place, stand_in_for_reader, std::ref(job.tree()));
    const std::optional<Diagnosis> diagnosis = job.poll();
    verdict_printer.follow_job(job.latest_job());
    if (job.is_clear()) verdict_printer.tell_all_clear();
    if (!diagnosis) continue;
    const bool may_signal = options.native_stacks || (kill_on_hang && options.timeout);
    if (verdict_printer.is_news(*diagnosis) && job.claim_report_of(diagnosis->findings.front()))
      verdict_printer.tell(may_signal ? job.monitor().with_native_stacks(*diagnosis) : *diagnosis);
    stand_in.reset();

    // A job that computes wrongly and goes on is not hung. Nor is one that has failed, unless ranks wait on.
    const auto stops_job = [&](const Finding& finding) {
      const bool is_hung =
          finding.verdict == Verdict::hang || (finding.verdict == Verdict::failed && finding.age_seconds);
      return is_hung && (finding.basis != Basis::stall || options.timeout) &&
             job.is_past_recovery(finding, diagnosis->running);
    };
    if (kill_on_hang && !job.tree().status() && std::ranges::any_of(diagnosis->findings, stops_job)) {
      job.claim_final_report();  // so that no other invocation takes the kill for the cause
      std::cerr << "whyhang: ending the job, as --on-hang kill asks\n";
      job.kill();
      return kFound;
    }
  }
  const std::jthread stand_in(stand_in_for_reader, std::ref(job.tree()));
  if (const auto diagnosis = job.conclude_for_all()) verdict_printer.conclude(*diagnosis);
  return exit_like(*job.tree().status());
}

}  // namespace whyhang::cli
