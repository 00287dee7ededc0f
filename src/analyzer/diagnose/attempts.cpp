#include "analyzer/diagnose/attempts.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "analyzer/match/job_roles.h"
#include "analyzer/model/words.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

Seconds time_of_last_call(const Process& process) {
  return process.started + (process.calls.empty() ? process.heard_until : process.calls.back().time);
}

std::string line_of_culprit(const Finding& finding) {
  const auto place = std::ranges::find_if(finding.locations, [](const Location& location) {
    return location.role == Role::culprit && !location.file.empty();
  });
  return place == finding.locations.end() ? "" : fmt::format("{}:{}", base_name(place->file), place->line);
}

std::set<std::string> hosts_of_culprits(const Finding& finding) {
  std::set<std::string> hosts(finding.hosts.begin(), finding.hosts.end());
  for (const Location& location : finding.locations) {
    if (location.role == Role::culprit && !location.host.empty() && !finding.is_tie) hosts.insert(location.host);
  }
  return hosts;
}

std::string name_attempts(const std::set<std::uint32_t>& attempts) {
  std::vector<std::string> numbers;
  numbers.reserve(attempts.size());
  for (const std::uint32_t attempt : attempts) numbers.push_back(std::to_string(attempt));
  return fmt::format("attempt{} {}", attempts.size() == 1 ? "" : "s", list_some(numbers));
}

}  // namespace

std::uint32_t attempt_of(const Job& job, std::span<const Job> jobs) {
  std::uint32_t restarts = 0;
  for (const Job& earlier : jobs.first(&job - jobs.data())) {
    const JobRole role = role_of(earlier, jobs);
    if (role != JobRole::helper) restarts = role == JobRole::restarted ? restarts + 1 : 0;
  }
  return std::max(job.attempt, restarts);
}

// A rank that has ended by itself dates the fault. Otherwise the last call does, after which nothing moved.
std::optional<double> time_of(const Finding& finding, const Job& job) {
  std::optional<double> first_end;
  std::optional<double> last_call;
  for (const Process& process : job.processes) {
    if (process.started == 0) continue;
    const bool is_culprit = finding.culprit_ranks.contains(process.rank);
    if (is_culprit && (finding.code == Code::rank_died || finding.code == Code::rank_failed) &&
        process.life != Life::running && process.termination.sent_by_parent == 0) {
      const Seconds end = process.started + process.heard_until;
      first_end = std::min(first_end.value_or(end), end);
    }
    if (is_culprit || finding.waiting_ranks.contains(process.rank) || finding.culprit_ranks.empty())
      last_call = std::max(last_call.value_or(0), time_of_last_call(process));
  }
  return first_end ? first_end : last_call;
}

void mark_as_restarted(Finding& finding) {
  if (finding.severity == Severity::error && finding.verdict >= Verdict::failed)
    mark_as_survived(finding, Severity::warning, "the launcher then restarted the job");
}

void mention_earlier_failures(Finding& finding, std::span<const Finding> others) {
  if (finding.severity == Severity::note) return;
  const std::string line = line_of_culprit(finding);
  const std::set<std::string> hosts = hosts_of_culprits(finding);
  std::set<std::uint32_t> at_line;
  std::map<std::string, std::set<std::uint32_t>> on_host;
  for (const Finding& other : others) {
    if (other.attempt >= finding.attempt || other.job >= finding.job || !other.has_ended_its_attempt) continue;
    if (!line.empty() && line_of_culprit(other) == line) at_line.insert(other.attempt);
    for (const std::string& host : hosts_of_culprits(other)) {
      if (hosts.contains(host)) on_host[host].insert(other.attempt);
    }
  }
  if (!at_line.empty())
    finding.details.push_back(fmt::format("the same line, {}, failed before, in {}", line, name_attempts(at_line)));
  if (!at_line.empty() && !finding.is_fault_of_hosts) return;  // a bug shows wherever its rank runs
  for (const auto& [host, attempts] : on_host)
    finding.details.push_back(fmt::format("the same host, {}, failed before, in {}", host, name_attempts(attempts)));
}

void note_progress(const Job& job, Diagnosis& diagnosis) {
  const bool is_running = std::ranges::count(job.processes, Life::running, &Process::life) != 0;
  diagnosis.step.reset();
  diagnosis.seconds_since_progress.reset();
  for (const Process& process : job.processes) {
    std::optional<std::uint32_t> step;
    if (process.training.source != trace::StepSource::none) step = process.training.step;
    if (!process.replicas.empty()) step = process.replicas.front().round.step;
    if (step && !process.outdated_for) diagnosis.step = std::min(diagnosis.step.value_or(*step), *step);
    if (process.started == 0 || process.calls.empty()) continue;
    const Seconds quiet = process.outdated_for ? 0 : std::max(0.0, process.heard_until - process.calls.back().time);
    // A rank whose heartbeat has ceased has been quiet for longer than its trace says.
    if (process.life == Life::running || !is_running)
      diagnosis.seconds_since_progress = std::min(diagnosis.seconds_since_progress.value_or(quiet), quiet);
  }
}

}  // namespace whyhang
