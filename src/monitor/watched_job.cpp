#include "monitor/watched_job.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <thread>
#include <utility>

#include "analyzer/load/evidence.h"
#include "analyzer/views/overview.h"
#include "monitor/live_traces.h"
#include "trace/settings.h"

namespace whyhang {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr auto kShortestPause = 200ms;  // two heartbeats
constexpr auto kPauseAmongSnapshots = 1000ms;
constexpr auto kPauseOfAFollower = 1000ms;

std::string make_invocation_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

ProcessTree::Options recording(ProcessTree::Options options, const JobOptions& job, const std::string& invocation) {
  for (const auto& [variable, value] : recording_variables(job)) options.environment[variable] = value;
  if (const std::string_view others = trace::Setting{kPreloadVariable, ""}.read(); !others.empty())
    options.environment[kPreloadVariable] += fmt::format(":{}", others);
  options.environment[trace::kInvocationSetting.variable] = invocation;
  return options;
}

// Its call has raised an error, so it may be recovering.
bool has_got_out(const Process& process) {
  const auto is_open = [](const Call& call) {
    return call.progress == trace::Progress::pending && !call.in_background;
  };
  return process.life == Life::running && std::ranges::none_of(process.calls, is_open) &&
         std::ranges::count(process.calls, trace::Progress::failed, &Call::progress) != 0;
}

}  // namespace

WatchedJob::WatchedJob(const JobOptions& options, double default_timeout, ProcessTree::Options tree_options)
    : directory_(options.directory),
      invocation_(make_invocation_id()),
      timeout_(options.timeout.value_or(default_timeout)),
      tree_(options.command, recording(std::move(tree_options), options, invocation_)),
      monitor_({[this] {
                  return fs::is_directory(directory_) ? find_trace_files({&directory_, 1}, invocation_) : TraceFiles{};
                },
                timeout_, options.allowances}),
      pause_(kShortestPause) {}

std::optional<Diagnosis> WatchedJob::poll() {
  if (lease_ && lease_->is_covered()) {
    pause_ = kPauseOfAFollower;
    is_clear_ = false;
    monitor_.forget_error();
    return std::nullopt;
  }
  Diagnosis diagnosis = monitor_.try_to_look();
  const bool is_confirmed = monitor_.confirms(diagnosis);
  const bool has_error = monitor_.has_error();
  const std::chrono::milliseconds rest = monitor_.rest();
  pause_ = has_error ? kShortestPause : std::max<std::chrono::milliseconds>(kShortestPause, rest);

  // A wait counts as lasting only if its heartbeat has moved, so each read must find every machine's next snapshot.
  if (is_shared()) pause_ = std::max<std::chrono::milliseconds>(pause_, kPauseAmongSnapshots);
  if (lease_) lease_->offer(monitor_.files().invocations, std::max(pause_, rest));

  is_clear_ = !has_error && (diagnosis.verdict == Verdict::healthy || diagnosis.verdict == Verdict::hazard);
  return is_confirmed ? std::optional(std::move(diagnosis)) : std::nullopt;
}

bool WatchedJob::is_past_recovery(const Finding& finding, bool is_running) const {
  constexpr Seconds kTimeForALauncherToAct = 10;
  constexpr Seconds kTimeForALauncherToEndRanks = 45;  // torchrun sends SIGKILL after 30
  const Seconds age = monitor_.age_of_error();
  if (finding.awaits_restart) return is_running && age >= std::max(timeout_, kTimeForALauncherToEndRanks);
  if (finding.verdict != Verdict::failed || finding.basis == Basis::stall) return true;
  const auto holds_up = [&](const Job& job) {
    return std::ranges::any_of(job.processes, [&](const Process& process) {
      return finding.waiting_ranks.contains(process.rank) && !has_got_out(process);
    });
  };
  const bool holds_ranks_up = is_running && std::ranges::any_of(monitor_.jobs(), holds_up);
  return age >= (holds_ranks_up ? std::min(timeout_, kTimeForALauncherToAct) : timeout_);
}

Diagnosis WatchedJob::conclude() {
  Diagnosis diagnosis = monitor_.try_to_look(JobMonitor::Jobs::all);
  if (const int status = tree_.status().value_or(0); status != 0) {
    diagnosis.verdict = std::max(diagnosis.verdict, Verdict::failed);
    diagnosis.remarks.insert(diagnosis.remarks.begin(), "the command " + describe_status(status));
  }
  return diagnosis;
}

void WatchedJob::end_processes() {
  // Afterwards nothing else would show which ranks had been stopped before.
  JobFiles stopped;
  const std::span<const Job> jobs = monitor_.jobs();
  const std::vector<JobFiles>& files = monitor_.files().jobs;
  if (!jobs.empty() && !files.empty() && jobs.back().processes.size() == files.back().size()) {
    for (std::size_t index = 0; index < files.back().size(); ++index) {
      if (jobs.back().processes[index].life == Life::stopped) stopped.push_back(files.back()[index]);
    }
  }
  tree_.kill_all();
  record_own_kill(stopped, invocation_, true);
}

void WatchedJob::kill() {
  end_processes();
  if (!is_shared()) return;
  monitor_.try_to_look(JobMonitor::Jobs::all);
  if (const std::vector<JobFiles>& files = monitor_.files().jobs; !files.empty())
    record_own_kill(files.back(), invocation_);
}

// The last to end has the last word, unless an earlier one has a finding. The holder of the lease gives it up before it
// looks, so it sees the end of each invocation that has relied on it.
std::optional<Diagnosis> WatchedJob::conclude_for_all() {
  if (tree_.status() == 0 && lease_->is_covered()) return std::nullopt;
  lease_->release();
  Diagnosis diagnosis = conclude();
  if (!is_shared()) return diagnosis;
  std::this_thread::sleep_for(kTimeBetweenReads);
  diagnosis = conclude();
  const bool has_error = root_cause_in(diagnosis) != nullptr;
  return (has_error || !diagnosis.running) && claim_final_report() ? std::optional(diagnosis) : std::nullopt;
}

}  // namespace whyhang
