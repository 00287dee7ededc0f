// Runs jobs one at a time. PyTorch is imported twice in all, by a fork server with the library and by one without.
#pragma once

#include <chrono>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "cli/selftest/children.h"
#include "cli/selftest/workspace.h"

namespace whyhang::cli::selftest {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::json;

inline double seconds_until(Clock::time_point time) {
  return std::chrono::duration<double>(time - Clock::now()).count();
}

// What a job has left behind.
struct Outcome {
  std::filesystem::path folder;
  std::string failure;      // how a rank failed, or why there is no answer; empty if neither
  int rank_to_quote = 0;    // whose log is most likely to say why
  std::vector<Json> facts;  // what each rank has told
  Json report;              // of `whyhang check`; null if there is none
  Clock::time_point ended;

  std::string verdict() const { return report.is_null() ? "" : report.at("verdict"); }
  // The findings that are more than notes.
  std::vector<Json> alarms() const;
  // All that came of it, in a few lines for a bug report.
  std::string describe() const;
};

// Null if the file is missing or damaged.
Json read_json(const std::filesystem::path& path);
// The last lines of a log, each after a line break.
std::string tail_of(const std::filesystem::path& log);

struct JobRequest {
  std::string function;  // "module.function", in jobs/
  int ranks = 1;
  int devices = 0;  // none means Gloo
  Variables environment;
  std::vector<std::string> arguments;  // for library_jobs.py, which starts its own ranks, instead of a function

  bool is_recorded = false;  // it then runs under `whyhang check`, with the options below
  int stall_timeout = 40;
  std::string flag;
};

// Leaves this process, and so its jobs, no variable that joins them to another job, records them or changes their
// course. NCCL and Gloo keep to the loopback interface.
void isolate_environment();

class JobRunner {
 public:
  JobRunner(std::vector<std::string> python, const Workspace& workspace)
      : python_(std::move(python)), workspace_(workspace) {}

  // For the jobs that are functions. Throws UsageError if that Python cannot.
  void import_pytorch(std::chrono::seconds time_to_import);

  // The jobs from now on share that time, and their folders take the name.
  void begin_check(std::string_view name, double seconds);
  double seconds_left() const { return seconds_until(deadline_); }
  // None of its processes is left when this returns.
  Outcome run(const JobRequest& job);

 private:
  struct Server {
    std::filesystem::path folder;
    std::filesystem::path log;
    pid_t process = 0;
    std::string problem;
  };

  Server start_server(const std::string& name, Variables variables);
  void await_import(Server& server, std::chrono::seconds time_to_import, Clock::time_point started);
  std::vector<std::string> command_for(const JobRequest& job, const std::filesystem::path& folder) const;
  std::string await_end(pid_t command, const Server& server);

  std::vector<std::string> python_;
  const Workspace& workspace_;
  Children children_;
  Server plain_;
  Server recorded_;
  std::string check_;
  double time_for_check_ = 0;
  Clock::time_point deadline_;
  std::vector<std::filesystem::path> folders_;  // of this check's jobs
};

}  // namespace whyhang::cli::selftest
