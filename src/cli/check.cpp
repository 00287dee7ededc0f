// On several nodes, the first `check` that can judge the whole job does so, and leaves its exit status and its report
// for the others.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "analyzer/ingest/io/cursor.h"
#include "cli/options.h"
#include "monitor/watched_job.h"
#include "report/report.h"

namespace whyhang::cli {
namespace {

constexpr std::string_view kStatusOfCommand = "status";
constexpr std::string_view kSignOfLife = "alive";
constexpr std::string_view kJointVerdict = "verdict";

class Check {
 public:
  Check(const JobOptions& options, const ReportOptions& report_options)
      : options_(options),
        sink_(report_options),
        job_(options, kCheckTimeout, {.stdout_to_stderr = sink_.needs_stdout_alone(), .ends_with_us = true},
             HistoryRequests::When::always) {}

  // The verdict is taken before the kill, since the kill is no part of the job's story.
  int judge() {
    std::optional<Diagnosis> diagnosis = watch_until_decided();
    const bool is_the_judge = diagnosis && (was_interrupted_ || job_.claim_final_report());
    job_.end_processes();
    if (const auto exit_code = is_the_judge ? std::nullopt : adopt_joint_verdict()) return *exit_code;
    if (!diagnosis) diagnosis = job_.conclude();
    diagnosis->running = false;
    const int exit_code = sink_.deliver({*diagnosis, {options_.directory}}, job_.monitor().jobs());
    if (!job_.is_shared() || was_interrupted_) return exit_code;
    leave_message(options_.directory, job_.invocation(), kJointVerdict, sink_.text());
    for (const std::string& other : job_.monitor().files().invocations) {
      if (other != job_.invocation())
        leave_message(options_.directory, other, kJointVerdict, fmt::format("{} {}", exit_code, job_.invocation()));
    }
    return exit_code;
  }

 private:
  // None if another invocation has decided.
  std::optional<Diagnosis> watch_until_decided() {
    while (!read_message(options_.directory, job_.invocation(), kJointVerdict)) {
      const auto signal = job_.tree().wait(job_.pause());
      if (signal && signal->si_signo != SIGUSR1 && signal->si_signo != SIGUSR2) return conclude_at(signal->si_signo);
      if (signal) job_.tree().forward(*signal);
      show_life_if_due();
      if (job_.is_over()) {
        if (auto diagnosis = conclude_if_all_have_ended()) return diagnosis;
      }
      auto diagnosis = job_.poll();
      const auto ends_job = [&](const Finding& finding) {
        return finding.severity == Severity::error && !finding.is_latent() &&
               job_.monitor().is_past_recovery(finding, diagnosis->running);
      };
      if (diagnosis && std::ranges::any_of(diagnosis->findings, ends_job))
        return job_.monitor().with_native_stacks(std::move(*diagnosis));
    }
    return std::nullopt;
  }

  std::chrono::duration<double> timeout() const {
    return std::chrono::duration<double>(options_.timeout.value_or(kCheckTimeout));
  }

  // A script may work on for any time after its ranks have ended.
  void show_life_if_due() {
    const auto now = std::chrono::steady_clock::now();
    if ((!job_.is_shared() && !job_.is_follower()) || now - own_sign_of_life_ < timeout() / 4) return;
    own_sign_of_life_ = now;
    leave_message(options_.directory, job_.invocation(), kSignOfLife, std::to_string(now.time_since_epoch().count()));
  }

  Diagnosis conclude_at(int signal) {
    was_interrupted_ = true;
    Diagnosis diagnosis = job_.conclude();
    diagnosis.verdict = std::max(diagnosis.verdict, Verdict::inconclusive);
    diagnosis.remarks.insert(diagnosis.remarks.begin(),
                             std::string("the check was cut short by a signal: ") + strsignal(signal));
    return diagnosis;
  }

  // An invocation whose ranks have ended, and that stays silent for the timeout, has been lost with its host.
  std::optional<Diagnosis> conclude_if_all_have_ended() {
    const auto now = std::chrono::steady_clock::now();
    if (!last_sign_of_life_) {
      Diagnosis diagnosis = job_.conclude();
      if (!job_.is_shared()) return with_ranks_left_running(std::move(diagnosis));
      leave_message(options_.directory, job_.invocation(), kStatusOfCommand, std::to_string(*job_.tree().status()));
      last_sign_of_life_ = now;
    }
    if (job_.is_follower() || std::ranges::any_of(job_.monitor().jobs(), &Job::has_live_process))
      last_sign_of_life_ = now;
    std::set<int> failures;
    bool is_any_silent = false;
    std::string signs;
    for (const std::string& invocation : job_.monitor().files().invocations) {
      const auto status = read_message(options_.directory, invocation, kStatusOfCommand);
      is_any_silent = is_any_silent || (!status && !invocation.empty());
      if (!status) signs += read_message(options_.directory, invocation, kSignOfLife).value_or("");
      if (status && invocation != job_.invocation()) failures.insert(parse_number<int>(*status).value_or(0));
    }
    if (std::exchange(signs_of_life_, signs) != signs) last_sign_of_life_ = now;
    if (is_any_silent && now - *last_sign_of_life_ < timeout()) return std::nullopt;
    Diagnosis diagnosis = with_ranks_left_running(job_.conclude());
    failures.erase(0);
    for (const int status : failures) {
      diagnosis.verdict = std::max(diagnosis.verdict, Verdict::failed);
      diagnosis.remarks.push_back("the command of another `whyhang check` in this job " + describe_status(status));
    }
    if (is_any_silent) {
      diagnosis.verdict = std::max(diagnosis.verdict, Verdict::inconclusive);
      diagnosis.remarks.emplace_back("another `whyhang check` in this job has not said how its command ended");
    }
    return diagnosis;
  }

  static Diagnosis with_ranks_left_running(Diagnosis diagnosis) {
    if (!diagnosis.running) return diagnosis;
    diagnosis.verdict = std::max(diagnosis.verdict, Verdict::inconclusive);
    diagnosis.remarks.emplace_back("the command ended while ranks were still running; make it wait for them");
    return diagnosis;
  }

  // None if the invocation that has claimed it does not deliver.
  std::optional<int> adopt_joint_verdict() {
    using namespace std::chrono_literals;
    for (const auto deadline = std::chrono::steady_clock::now() + 60s; std::chrono::steady_clock::now() < deadline;
         std::this_thread::sleep_for(100ms)) {
      const auto message = read_message(options_.directory, job_.invocation(), kJointVerdict);
      if (!message) continue;
      Cursor fields(*message);
      const auto exit_code = static_cast<int>(fields.number().value_or(kTooLittleEvidence));
      if (const auto text = read_message(options_.directory, fields.word(), kJointVerdict)) sink_.copy_into_file(*text);
      return exit_code;
    }
    return std::nullopt;
  }

  const JobOptions& options_;
  ReportSink sink_;  // first, so that a bad path is found before the job has run
  WatchedJob job_;
  std::optional<std::chrono::steady_clock::time_point> last_sign_of_life_;  // since the command ended
  std::string signs_of_life_;
  std::chrono::steady_clock::time_point own_sign_of_life_;
  bool was_interrupted_ = false;
};

}  // namespace

int check(const JobOptions& job, const ReportOptions& report) { return Check(job, report).judge(); }

}  // namespace whyhang::cli
