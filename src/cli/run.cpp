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
#include "monitor/finding_hook.h"
#include "monitor/hang_killer.h"
#include "monitor/live_report.h"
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

class Run {
 public:
  Run(const JobOptions& options, const RunOptions& run_options, const ReportOptions& report_options)
      : options_(options),
        kills_(run_options.kills_on_hang),
        report_(report_options, options.directory),
        job_(options, kRunTimeout, {.stdout_to_stderr = report_.needs_stdout_alone()}),
        printer_(options.directory),
        hook_(run_options.on_finding, job_.tree()),
        killer_(job_, options.directory) {}

  int watch_to_the_end() {
    while (!job_.is_over()) {
      const auto signal = job_.tree().wait(job_.pause());
      if (signal && job_.tree().status()) break;
      if (signal) job_.tree().forward(*signal);
      const std::optional<Diagnosis> diagnosis = look_and_tell();
      if (!kills_) continue;
      killer_.follow_requests();
      if (killer_.is_launcher_idle() && !job_.tree().status()) {
        std::cerr << "whyhang: ending the command, since it has neither restarted the job nor exited\n";
        break;
      }
      if (killer_.awaits_launcher()) continue;
      at_kill_.reset();
      if (diagnosis && !job_.tree().status()) kill_if_hung(*diagnosis);
    }
    return killer_.awaits_launcher() ? conclude_after_kill() : conclude();
  }

 private:
  std::optional<Diagnosis> look_and_tell() {
    std::optional<std::jthread> stand_in(std::in_place, stand_in_for_reader, std::ref(job_.tree()));
    std::optional<Diagnosis> diagnosis = job_.poll();
    printer_.follow_job(job_.latest_job());
    if (job_.is_follower()) report_.withdraw();
    if (job_.is_clear()) {
      printer_.tell_all_clear();
      hook_.note_all_clear(job_.monitor());
    }
    // What the ranks' end looks like is no news.
    const bool is_ended = killer_.awaits_launcher();
    if (const std::optional<Diagnosis>& calm = job_.calm_diagnosis(); calm && !is_ended) {
      if (const Finding* slow = printer_.new_straggler_in(*calm); slow != nullptr && job_.claim_note(*slow))
        VerdictPrinter::tell_note(*slow);
      report_.update(*calm, job_.monitor());
    }
    if (diagnosis && !is_ended) {
      const bool may_signal = options_.native_stacks || (kills_ && options_.timeout);
      if (printer_.is_news(*diagnosis) && job_.claim_report_of(diagnosis->findings.front())) {
        if (may_signal) diagnosis = job_.monitor().with_native_stacks(*diagnosis);
        printer_.tell(*diagnosis);
      }
      report_.update(*diagnosis, job_.monitor());
    }
    stand_in.reset();
    hook_.catch_up(job_.monitor());
    if (diagnosis && !is_ended) hook_.run_for(*diagnosis, job_.monitor());
    hook_.relay_output();
    return diagnosis;
  }

  void kill_if_hung(const Diagnosis& diagnosis) {
    const auto hang = std::ranges::find_if(diagnosis.findings, [&](const Finding& finding) {
      return (finding.basis != Basis::stall || options_.timeout) && job_.monitor().is_hung(finding, diagnosis.running);
    });
    if (hang == diagnosis.findings.end()) return;
    at_kill_ = diagnosis;
    printer_.note_kill();
    killer_.end_ranks(*hang);
  }

  // The verdict is the one from before the kill, which is no part of the job's story.
  int conclude_after_kill() {
    job_.end_processes();
    if (at_kill_) {
      Diagnosis diagnosis = job_.conclude();
      const auto is_of_earlier_job = [&](const Finding& finding) {
        return finding.job < at_kill_->findings.front().job;
      };
      std::ranges::copy_if(diagnosis.findings, std::back_inserter(at_kill_->findings), is_of_earlier_job);
      at_kill_->running = false;
      report_.conclude(*at_kill_, job_.monitor());
    }
    hook_.finish();
    return kFound;
  }

  int conclude() {
    std::optional<Diagnosis> diagnosis;
    {
      const std::jthread stand_in(stand_in_for_reader, std::ref(job_.tree()));
      diagnosis = job_.conclude_for_all();
      if (diagnosis) printer_.conclude(*diagnosis);
      if (diagnosis || (report_.has_file() && !job_.is_follower()))
        report_.conclude(diagnosis ? *diagnosis : job_.conclude(), job_.monitor());
    }
    if (diagnosis) hook_.catch_up(job_.monitor(), &*diagnosis);
    hook_.finish();
    // A script may have gone on to other work after the job that was ended.
    const bool hides_the_kill = killer_.has_ended_ranks() && diagnosis && diagnosis->verdict >= Verdict::failed;
    return hides_the_kill && job_.tree().status() == 0 ? kFound : exit_like(*job_.tree().status());
  }

  const JobOptions& options_;
  bool kills_;
  LiveReport report_;  // first, so that a bad path is found before the job has started
  WatchedJob job_;
  VerdictPrinter printer_;
  FindingHook hook_;
  HangKiller killer_;
  std::optional<Diagnosis> at_kill_;
};

}  // namespace

int run(const JobOptions& job, const RunOptions& options, const ReportOptions& report) {
  return Run(job, options, report).watch_to_the_end();
}

}  // namespace whyhang::cli
