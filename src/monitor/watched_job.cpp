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

constexpr auto kShortestPause = 200ms;    // two heartbeats
constexpr auto kPauseAmongHosts = 500ms;  // the fastest beat
constexpr auto kPauseOfAFollower = 1000ms;
constexpr auto kRestOfAFollower = 60s;
constexpr auto kTimeForLastRanks = 10s;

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

}  // namespace

WatchedJob::WatchedJob(const JobOptions& options, double default_timeout, ProcessTree::Options tree_options,
                       HistoryRequests::When asks)
    : directory_(options.directory),
      invocation_(make_invocation_id()),
      timeout_(options.timeout.value_or(default_timeout)),
      kernel_log_(directory_, invocation_),
      tree_(options.command, recording(std::move(tree_options), options, invocation_)),
      monitor_({[this](const TraceFiles& earlier) {
                  return fs::is_directory(directory_) ? find_trace_files({&directory_, 1}, invocation_, earlier)
                                                      : TraceFiles{};
                },
                timeout_, options.allowances, false, asks}),
      lease_(directory_, invocation_),
      pause_(kShortestPause) {}

std::optional<Diagnosis> WatchedJob::poll() {
  kernel_log_.save_news();
  calm_diagnosis_.reset();
  const auto now = std::chrono::steady_clock::now();
  is_resting_ =
      is_follower_ ? now - lease_read_ < kRestOfAFollower && is_own_host_calm(directory_) : !monitor_.is_look_due();
  if (is_resting_) return std::nullopt;
  lease_read_ = now;
  is_follower_ = lease_.is_covered();
  if (is_follower_) {
    pause_ = kPauseOfAFollower;
    is_clear_ = false;
    monitor_.forget_error();
    return std::nullopt;
  }
  Diagnosis diagnosis = monitor_.try_to_look();
  const bool is_confirmed = monitor_.confirms(diagnosis);
  const bool has_error = monitor_.has_error();
  pause_ = is_shared() ? kPauseAmongHosts : kShortestPause;
  lease_.offer(monitor_.files().invocations, std::max(pause_, monitor_.rest()));

  is_clear_ = !has_error && (diagnosis.verdict == Verdict::healthy || diagnosis.verdict == Verdict::hazard);
  if (!has_error) calm_diagnosis_ = diagnosis;
  return is_confirmed ? std::optional(std::move(diagnosis)) : std::nullopt;
}

// Under Lightning the command is rank 0, which does not wait for the others. What they do next decides the verdict.
bool WatchedJob::is_over() {
  if (!tree_.status()) return false;
  const auto now = std::chrono::steady_clock::now();
  if (!command_ended_) command_ended_ = now;
  if (now - *command_ended_ >= kTimeForLastRanks) return true;
  const std::vector<pid_t> left = tree_.processes();
  const std::string host = own_host();
  const auto is_ending = [&](const Job& job) {
    bool is_any_left = false;
    bool is_any_gone = false;
    for (const Process& process : job.processes) {
      if (process.host != host) continue;
      const bool is_left = !process.has_ended() && std::ranges::count(left, static_cast<pid_t>(process.pid)) != 0;
      (is_left ? is_any_left : is_any_gone) = true;
    }
    return is_any_left && is_any_gone;
  };
  return std::ranges::none_of(monitor_.jobs(), is_ending);
}

Diagnosis WatchedJob::conclude() {
  kernel_log_.save_news();
  Diagnosis diagnosis = monitor_.try_to_look(JobMonitor::Jobs::all);
  if (const int status = tree_.status().value_or(0); status != 0) {
    diagnosis.verdict = std::max(diagnosis.verdict, Verdict::failed);
    diagnosis.remarks.insert(diagnosis.remarks.begin(), "the command " + describe_status(status));
  }
  return diagnosis;
}

void WatchedJob::end_processes() {
  if (is_follower_) monitor_.try_to_look();
  for (const Job& job : monitor_.jobs()) record_own_kill(job, monitor_.files_of(job), invocation_);
  tree_.kill_all();
  save_ended_traces();
}

// A rank in a container of its own has another number there, and is not found.
std::set<fs::path> WatchedJob::end_ranks_of(const Job& job) {
  const std::vector<pid_t> own = tree_.processes();
  const std::string host = own_host();
  std::vector<pid_t> ranks;
  std::set<fs::path> programs;
  for (const Process& process : job.processes) {
    const auto pid = static_cast<pid_t>(process.pid);
    if (process.life == Life::dead || process.host != host || std::ranges::count(own, pid) == 0) continue;
    ranks.push_back(pid);
    programs.insert(program_of(pid));
  }
  record_own_kill(job, monitor_.files_of(job), invocation_);
  kill_with_descendants(ranks);
  save_ended_traces();
  return programs;
}

// The report is still to be drawn from the latest look, so this one is apart.
void WatchedJob::save_ended_traces() {
  for (const JobFiles& files : monitor_.files().jobs) {
    DamagedFiles damaged;
    if (files.front().host() != nullptr) rescue_live_traces(TraceWatcher().read(files, {&damaged, {}}), files);
  }
}

// The last to end has the last word, unless an earlier one has a finding. The holder of the lease gives it up before it
// looks, so it sees the end of each invocation that has relied on it.
std::optional<Diagnosis> WatchedJob::conclude_for_all() {
  if (tree_.status() == 0 && lease_.is_covered()) return std::nullopt;
  lease_.release();
  Diagnosis diagnosis = conclude();
  if (!is_shared()) return diagnosis;
  std::this_thread::sleep_for(kTimeBetweenReads);
  diagnosis = conclude();
  const bool has_error = root_cause_in(diagnosis) != nullptr;
  return (has_error || !diagnosis.running) && claim_final_report() ? std::optional(diagnosis) : std::nullopt;
}

}  // namespace whyhang
