#include "analyzer/match/job_roles.h"

#include <algorithm>
#include <set>

namespace whyhang {
namespace {

// Lightning's rank 0 starts the other ranks of its own job.
bool is_started_by_a_rank(const Job& job) {
  return std::ranges::all_of(job.processes, [](const Process& process) { return process.ancestor_pid != 0; });
}

// As by a loop in a script, which counts no attempts. A sweep's next job has other arguments.
bool is_run_again(const Job& later, const Job& job) {
  const auto ended = std::ranges::find(job.processes, trace::kSentByWhyhang,
                                       [](const Process& process) { return process.termination.sent_by_parent; });
  return ended != job.processes.end() && ended->arguments_digest != 0 &&
         std::ranges::count(later.processes, ended->arguments_digest, &Process::arguments_digest) != 0;
}

// A wrapper script may stand between a launcher and its ranks. And torchrun does not count a restart that follows a
// change of its nodes, but it ends the ranks itself.
bool is_restart_of(const Job& later, const Job& job) {
  const bool is_later_attempt = later.attempt > job.attempt;
  if (is_later_attempt && job.has_restarts_left &&
      std::ranges::count(job.processes, Life::running, &Process::life) == 0)
    return true;
  std::set<std::pair<std::string_view, std::uint32_t>> launchers;
  for (const Process& process : later.processes) launchers.emplace(process.host, process.parent_pid);
  return std::ranges::any_of(job.processes, [&](const Process& process) {
    return launchers.contains({process.host, process.parent_pid}) &&
           (is_later_attempt || (job.has_restarts_left && process.termination.sent_by_parent != 0));
  });
}

}  // namespace

const Process* find_parent_rank(const Job& job, std::span<const Job> jobs) {
  if (job.processes.empty() || !is_started_by_a_rank(job)) return nullptr;
  const Process& child = job.processes.front();
  for (const Job& other : jobs) {
    for (const Process& process : other.processes) {
      if (process.pid == child.ancestor_pid && process.host == child.host) return &process;
    }
  }
  return nullptr;
}

JobRole role_of(const Job& job, std::span<const Job> jobs) {
  if (job.processes.empty()) return JobRole::main;
  if (is_started_by_a_rank(job)) return JobRole::helper;
  for (const Job& later : jobs.subspan(&job - jobs.data() + 1)) {
    if (is_started_by_a_rank(later)) continue;
    if (is_restart_of(later, job) || is_run_again(later, job)) return JobRole::restarted;
    if (job.world_size == 1 && later.world_size > 1) return JobRole::helper;
  }
  return JobRole::main;
}

}  // namespace whyhang
