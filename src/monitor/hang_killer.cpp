#include "monitor/hang_killer.h"

#include <algorithm>
#include <iostream>

namespace whyhang {
namespace {

constexpr std::string_view kRequestToKill = "kill";

}  // namespace

void HangKiller::end_ranks(const Finding& hang) {
  const Job* job = job_.monitor().job_of(hang);
  if (job == nullptr) return;
  job_.claim_final_report();  // so that no other invocation takes the kill for the cause
  last_request_ = std::to_string(hang.job);
  for (const std::string& other : job_.monitor().files().invocations) {
    if (other != job_.invocation()) leave_message(directory_, other, kRequestToKill, last_request_);
  }
  std::cerr << "whyhang: ending the job's ranks, as --on-hang kill asks\n";
  end_own_ranks(*job);
}

void HangKiller::follow_requests() {
  if (job_.is_resting() && job_.is_follower()) return;
  const std::optional<std::string> request = job_.is_shared() || job_.is_follower()
                                                 ? read_message(directory_, job_.invocation(), kRequestToKill)
                                                 : std::nullopt;
  if (!request || std::exchange(last_request_, *request) == *request) return;
  job_.monitor().try_to_look(JobMonitor::Jobs::all);
  for (const Job& job : job_.monitor().jobs()) {
    if (std::to_string(job.started_unix_time_ns) == *request) end_own_ranks(job);
  }
}

void HangKiller::end_own_ranks(const Job& job) {
  has_ended_ranks_ = true;
  const std::vector<pid_t> processes = job_.tree().processes();
  ended_ = {.job = job.started_unix_time_ns,
            .has_restarts_left = job.has_restarts_left,
            .survivors = {processes.begin(), processes.end()}};
  ended_->programs = job_.end_ranks_of(job);
  ended_->time = std::chrono::steady_clock::now();
  job_.monitor().forget_error();
}

// A launcher of many nodes has to meet its peers first, and new ranks may load their libraries for minutes.
bool HangKiller::is_launcher_idle() {
  using namespace std::chrono_literals;
  if (!ended_) return false;
  if (job_.is_follower()) job_.monitor().try_to_look();
  const auto goes_on = [&](const Job& job) {
    return job.started_unix_time_ns != ended_->job &&
           (job.started_unix_time_ns > ended_->job || job.has_live_process());
  };
  if (std::ranges::any_of(job_.monitor().jobs(), goes_on)) {
    ended_.reset();
    return false;
  }
  if (ended_->programs.empty() && !job_.is_shared()) return true;  // no rank could be ended by itself
  const auto waited = std::chrono::steady_clock::now() - ended_->time;
  if (waited < (ended_->has_restarts_left ? 120s : 10s)) return false;
  const auto is_new_rank = [&](pid_t process) {
    return !ended_->survivors.contains(process) && ended_->programs.contains(program_of(process));
  };
  return waited > 10min || std::ranges::none_of(job_.tree().processes(), is_new_rank);
}

}  // namespace whyhang
