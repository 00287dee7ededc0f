#include "monitor/watched_job.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <thread>
#include <utility>

#include "analyzer/diagnose/diagnose.h"
#include "analyzer/load/evidence.h"
#include "analyzer/views/overview.h"
#include "monitor/launch/recording.h"
#include "monitor/native_stacks.h"
#include "monitor/rescue.h"
#include "trace/reader.h"
#include "trace/settings.h"

namespace whyhang {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr auto kShortestPause = 200ms;  // two heartbeats
constexpr int kPausePerReadingTime = 10;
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
      allowances_(options.allowances),
      tree_(options.command, recording(std::move(tree_options), options, invocation_)),
      pause_(kShortestPause) {}

// Whatever goes wrong here, the job must go on.
Diagnosis WatchedJob::read(Jobs which) {
  try {
    jobs_.clear();
    files_ = fs::is_directory(directory_) ? find_trace_files({&directory_, 1}, invocation_) : TraceFiles{};
    for (const JobFiles& files : files_.jobs) {
      const Job& job = jobs_.emplace_back(watcher_.read(files));
      state_printer_.update(job, files, timeout_);
      rescue_live_traces(job, files);
      const bool is_past =
          &files != &files_.jobs.back() && std::ranges::none_of(job.processes, [](const Process& process) {
            return process.life == Life::running || process.life == Life::stopped;
          });
      if (which == Jobs::current && is_past) jobs_.pop_back();
    }
    return diagnose(jobs_, timeout_, allowances_);
  } catch (const std::exception& error) {
    return {.remarks = {error.what()}};
  }
}

std::optional<Diagnosis> WatchedJob::poll() {
  if (lease_ && lease_->is_covered()) {
    pause_ = kPauseOfAFollower;
    is_clear_ = false;
    agreement_.forget();
    return std::nullopt;
  }
  const auto started = Clock::now();
  Diagnosis diagnosis = read(Jobs::current);
  const auto now = Clock::now();
  const bool is_confirmed = agreement_.confirms(diagnosis);
  const bool has_error = agreement_.has_error();
  const auto rest = std::chrono::duration_cast<std::chrono::milliseconds>((now - started) * kPausePerReadingTime);
  pause_ = has_error ? kShortestPause : std::max<std::chrono::milliseconds>(kShortestPause, rest);

  // A wait counts as lasting only if its heartbeat has moved, so each read must find every host's next snapshot.
  if (is_shared()) pause_ = std::max<std::chrono::milliseconds>(pause_, kPauseAmongSnapshots);
  if (lease_) lease_->offer(files_.invocations, std::max(pause_, rest));

  is_clear_ = !has_error && (diagnosis.verdict == Verdict::healthy || diagnosis.verdict == Verdict::hazard);
  return is_confirmed ? std::optional(std::move(diagnosis)) : std::nullopt;
}

bool WatchedJob::is_past_recovery(const Finding& finding, bool is_running) const {
  constexpr Seconds kTimeForALauncherToAct = 10;
  constexpr Seconds kTimeForALauncherToEndRanks = 45;  // torchrun sends SIGKILL after 30
  const Seconds age = agreement_.age().count();
  if (finding.awaits_restart) return is_running && age >= std::max(timeout_, kTimeForALauncherToEndRanks);
  if (finding.verdict != Verdict::failed || finding.basis == Basis::stall) return true;
  const auto holds_up = [&](const Job& job) {
    return std::ranges::any_of(job.processes, [&](const Process& process) {
      return finding.waiting_ranks.contains(process.rank) && !has_got_out(process);
    });
  };
  const bool holds_ranks_up = is_running && std::ranges::any_of(jobs_, holds_up);
  return age >= (holds_ranks_up ? std::min(timeout_, kTimeForALauncherToAct) : timeout_);
}

Diagnosis WatchedJob::with_native_stacks(Diagnosis diagnosis) {
  const Finding& root = diagnosis.findings.front();
  if (root.basis != Basis::stall || !ask_for_native_stacks(root, files_.jobs)) return diagnosis;
  Diagnosis fuller = read(Jobs::current);
  return !fuller.findings.empty() && fuller.findings.front().code == root.code ? fuller : diagnosis;
}

Diagnosis WatchedJob::conclude() {
  Diagnosis diagnosis = read();
  if (const int status = tree_.status().value_or(0); status != 0) {
    diagnosis.verdict = std::max(diagnosis.verdict, Verdict::failed);
    diagnosis.remarks.insert(diagnosis.remarks.begin(), "the command " + describe_status(status));
  }
  return diagnosis;
}

// A stall may clear and another come, so those are told apart by how far the job had got.
bool WatchedJob::claim_the_word_on(const Finding& root) {
  if (!is_shared() || root.basis != Basis::stall) return claim_the_last_word();
  trace::Hash stall = trace::Hash().add(gist_of(root));
  try {
    stall.add(trace::read_header(files_.lowest_rank).records_begun);
  } catch (const trace::ReadError&) {
    return true;
  }
  return claim_to_tell(files_.lowest_rank, fmt::format("stall-{:x}", stall.value()));
}

void WatchedJob::end_processes() {
  // Afterwards nothing else would show which ranks had been stopped before.
  JobFiles stopped;
  if (!jobs_.empty() && !files_.jobs.empty() && jobs_.back().processes.size() == files_.jobs.back().size()) {
    for (std::size_t index = 0; index < files_.jobs.back().size(); ++index) {
      if (jobs_.back().processes[index].life == Life::stopped) stopped.push_back(files_.jobs.back()[index]);
    }
  }
  tree_.kill_all();
  record_own_kill(stopped, invocation_, true);
}

void WatchedJob::kill() {
  end_processes();
  if (!is_shared()) return;
  read();
  if (!files_.jobs.empty()) record_own_kill(files_.jobs.back(), invocation_);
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
  return (has_error || !diagnosis.running) && claim_the_last_word() ? std::optional(diagnosis) : std::nullopt;
}

}  // namespace whyhang
