#include "monitor/job_monitor.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "analyzer/diagnose/attempts.h"
#include "analyzer/diagnose/diagnose.h"
#include "analyzer/load/machine_events.h"
#include "analyzer/match/job_roles.h"
#include "analyzer/views/overview.h"
#include "monitor/kernel_log.h"
#include "monitor/live_traces.h"
#include "monitor/shared_watch.h"
#include "trace/reader.h"

namespace whyhang {
namespace {

// Its call has raised an error, so it may be recovering.
bool has_got_out(const Process& process) {
  const auto is_open = [](const Call& call) {
    return call.progress == trace::Progress::pending && !call.in_background;
  };
  return process.life == Life::running && std::ranges::none_of(process.calls, is_open) &&
         std::ranges::count(process.calls, trace::Progress::failed, &Call::progress) != 0;
}

}  // namespace

std::string gist_of(const Finding& finding) {
  const bool may_move = finding.locations.empty() || !finding.stacks.empty();
  return fmt::format("{} {} {}", name_of(finding.code), ranges_of(finding.culprit_ranks),
                     may_move ? 0 : finding.locations.front().line);
}

Diagnosis JobMonitor::look(Jobs which) {
  Diagnosis diagnosis = look_once(which);
  const auto lacks_histories = [&](const Job& job) {
    return watcher_.want_histories_behind(diagnosis.findings, {&job, 1}, {&files_of(job), 1});
  };
  if (std::ranges::count_if(jobs_, lacks_histories) != 0) diagnosis = look_once(which);
  if (!jobs_.empty()) requests_.update(jobs_.back(), files_of(jobs_.back()), root_cause_in(diagnosis) != nullptr);
  return diagnosis;
}

Diagnosis JobMonitor::look_once(Jobs which) {
  schedule_.begin_look();
  jobs_.clear();
  files_of_jobs_.clear();
  files_ = options_.find_traces(files_);
  const std::vector<LoggedRun> kernel_logs = read_kernel_logs(files_);
  for (const JobFiles& files : files_.jobs) {
    DamagedFiles damaged;  // a rank may be creating its file just now
    Job& job = jobs_.emplace_back(watcher_.read(files, {options_.only_reads ? &damaged : nullptr, {}}));
    files_of_jobs_.push_back(&files);
    add_machine_events(kernel_logs, job);
    schedule_.follow(job, files);
    if (!options_.only_reads) {
      state_printer_.update(job, files, options_.timeout);
      rescue_live_traces(job, files);
    }
  }
  if (!jobs_.empty()) jobs_.back().attempt = attempt_of(jobs_.back(), jobs_);
  if (which == Jobs::current) set_past_jobs_aside();
  Diagnosis diagnosis = diagnose(jobs_, options_.timeout, options_.allowances);
  if (which == Jobs::current) {
    std::vector<Finding> earlier;
    for (const auto& [job, past] : past_jobs_) std::ranges::copy(past.findings, std::back_inserter(earlier));
    for (Finding& finding : diagnosis.findings) mention_earlier_failures(finding, earlier);
  }
  schedule_.end_look();
  return diagnosis;
}

void JobMonitor::set_past_jobs_aside() {
  std::vector<bool> is_past;
  for (Job& job : jobs_) {
    is_past.push_back(&job != &jobs_.back() && !job.has_live_process());
    if (!is_past.back()) continue;
    const auto [past, is_new] = past_jobs_.try_emplace(job.started_unix_time_ns);
    past->second.was_restarted = role_of(job, jobs_) == JobRole::restarted;
    if (!is_new) continue;
    job.attempt = attempt_of(job, jobs_);
    past->second.first_trace = files_of(job).front().name();
    past->second.findings = diagnose({&job, 1}, options_.timeout, options_.allowances).findings;
  }
  std::vector<Job> current;
  std::vector<const JobFiles*> files;
  for (std::size_t index = 0; index < jobs_.size(); ++index) {
    if (is_past[index]) continue;
    current.push_back(std::move(jobs_[index]));
    files.push_back(files_of_jobs_[index]);
  }
  jobs_ = std::move(current);
  files_of_jobs_ = std::move(files);
}

const Job* JobMonitor::job_of(const Finding& finding) const {
  const auto job = std::ranges::find(jobs_, finding.job, &Job::started_unix_time_ns);
  return job == jobs_.end() ? nullptr : &*job;
}

Diagnosis JobMonitor::try_to_look(Jobs which) {
  try {
    return look(which);
  } catch (const std::exception& error) {
    return {.remarks = {error.what()}};
  }
}

bool JobMonitor::confirms(const Diagnosis& diagnosis) {
  constexpr Seconds kLongestWaitForLateRanks = 1;
  constexpr Seconds kLongestWaitInATie = 10;
  constexpr Seconds kLongestWaitForBusyHosts = 20;
  const Finding* root = root_cause_in(diagnosis);
  const std::string before = std::exchange(gist_, root == nullptr || root->is_latent() ? "" : gist_of(*root));
  if (before.empty()) first_seen_ = Clock::now();
  if (root == nullptr || before.empty() || before != gist_) return false;
  const Job* job = job_of(*root);
  const bool has_busy_hosts = job != nullptr && std::ranges::any_of(job->processes, [](const Process& process) {
                                return process.outdated_for.has_value();
                              });
  const Seconds patience = has_busy_hosts ? kLongestWaitForBusyHosts
                           : root->may_break_tie
                               ? std::clamp(options_.timeout, kLongestWaitForLateRanks, kLongestWaitInATie)
                               : kLongestWaitForLateRanks;
  return !root->may_sharpen || age_of_error() >= patience;
}

bool JobMonitor::is_past_recovery(const Finding& finding, bool is_running) const {
  constexpr Seconds kTimeForALauncherToAct = 10;
  constexpr Seconds kTimeForALauncherToEndRanks = 45;  // torchrun sends SIGKILL after 30
  const Seconds age = age_of_error();
  if (finding.awaits_restart) return is_running && age >= std::max(options_.timeout, kTimeForALauncherToEndRanks);
  if (finding.verdict != Verdict::failed || finding.basis == Basis::stall) return true;
  const auto holds_up = [&](const Job& job) {
    return std::ranges::any_of(job.processes, [&](const Process& process) {
      return finding.waiting_ranks.contains(process.rank) && !has_got_out(process);
    });
  };
  const bool holds_ranks_up = is_running && std::ranges::any_of(jobs(), holds_up);
  return age >= (holds_ranks_up ? std::min(options_.timeout, kTimeForALauncherToAct) : options_.timeout);
}

bool JobMonitor::is_hung(const Finding& finding, bool is_running) const {
  // A job that computes wrongly and goes on is not. Nor is one that has failed, unless ranks wait on.
  return (finding.verdict == Verdict::hang || (finding.verdict == Verdict::failed && finding.age_seconds)) &&
         is_past_recovery(finding, is_running);
}

Diagnosis JobMonitor::with_native_stacks(Diagnosis diagnosis) {
  WHYHANG_ASSERT(!diagnosis.findings.empty());
  const Finding& root = diagnosis.findings.front();
  if (root.basis != Basis::stall || !ask_for_native_stacks(root, files_.jobs)) return diagnosis;
  Diagnosis fuller = try_to_look();
  // The signal may have woken a rank.
  const bool is_the_same = !fuller.findings.empty() && fuller.findings.front().code == root.code &&
                           fuller.findings.front().culprit_ranks == root.culprit_ranks;
  return is_the_same ? fuller : diagnosis;
}

// A stall may clear and another come, so those are told apart by how far the job had got.
bool JobMonitor::claim_report_of(const Finding& root) const {
  if (root.basis != Basis::stall) return claim_final_report();
  trace::Hash stall = trace::Hash().add(gist_of(root));
  try {
    stall.add(files_.lowest_rank.read(0).header().records_begun);
  } catch (const trace::ReadError&) {
    return true;
  }
  return claim_to_tell(files_.lowest_rank.name(), fmt::format("stall-{:x}", stall.value()));
}

bool JobMonitor::claim_note(const Finding& note) const {
  return claim_to_tell(files_.lowest_rank.name(),
                       fmt::format("note-{:x}{}", trace::Hash().add(ranges_of(note.culprit_ranks)).value(),
                                   note.locations.empty() ? "" : "-with-line"));
}

bool JobMonitor::claim_final_report() const { return claim_to_tell(files_.lowest_rank.name(), kFinalReport); }

}  // namespace whyhang
