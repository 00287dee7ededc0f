// `--on-hang kill`. It ends the ranks alone, which a launcher takes for a failure that it may restart, and the rest of
// the command only if nothing comes of that.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <set>

#include "monitor/watched_job.h"

namespace whyhang {

class HangKiller {
 public:
  HangKiller(WatchedJob& job, std::filesystem::path directory) : job_(job), directory_(std::move(directory)) {}

  // For a finding of the latest poll. The other invocations of the job are asked to end their ranks too.
  void end_ranks(const Finding& hang);
  void follow_requests();

  // Whether ranks have been ended, and no later attempt has begun.
  bool awaits_launcher() const { return ended_.has_value(); }
  bool has_ended_ranks() const { return has_ended_ranks_; }
  // After each poll. True once the launcher has had its time.
  bool is_launcher_idle();

 private:
  void end_own_ranks(const Job& job);

  struct EndedAttempt {
    std::uint64_t job = 0;
    std::chrono::steady_clock::time_point time;
    bool has_restarts_left = false;
    std::set<std::filesystem::path> programs;  // of its ranks
    std::set<pid_t> survivors;
  };

  WatchedJob& job_;
  std::filesystem::path directory_;
  std::optional<EndedAttempt> ended_;
  std::string last_request_;
  bool has_ended_ranks_ = false;
};

}  // namespace whyhang
