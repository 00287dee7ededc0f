// The checks, and what they share.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "analyzer/model/finding.h"
#include "cli/selftest/job_runner.h"

namespace whyhang::cli::selftest {

// Those of "pytorch", "mpi", "paddle" and "oneccl" that the Python has, each with what it is.
using Libraries = std::map<std::string, std::string, std::less<>>;
Libraries find_libraries(JobRunner& jobs);

// What is not there is empty.
struct Machine {
  std::string python;
  std::string pytorch;
  std::string cuda;  // that PyTorch was built for
  std::string nccl;
  std::string driver;
  int driver_cuda = 0;  // the newest that it supports, as 12040 for 12.4
  std::vector<std::string> devices;
  std::string why_no_gpu;
  std::string why_no_fsdp2;
  std::string problem;  // if it could not be examined
  Libraries libraries;

  bool has_cuda() const { return !devices.empty(); }
  bool is_emulated() const;
  // A job with a rank for each GPU, within those bounds. Ranks share GPUs if there are too few.
  JobRequest request(std::string function, int fewest_ranks, int most_ranks) const;
  // "3 ranks over NCCL on 1 GPU"
  std::string place_of(const JobRequest& job) const;
};

Machine examine_machine(JobRunner& jobs);

// NCCL takes longer to start with each rank, and more would show nothing new.
inline constexpr int kMaxRanks = 4;

enum class Status : std::uint8_t { passed, failed, skipped };

struct Result {
  Status status;
  std::string detail;  // its first line stands alone
};

inline Result passed(std::string detail) { return {Status::passed, std::move(detail)}; }
inline Result failed(std::string detail) { return {Status::failed, std::move(detail)}; }
inline Result skipped(std::string detail) { return {Status::skipped, std::move(detail)}; }

// A launch of the job that is timed, for each way of recording it.
struct CostRound {
  Outcome with_neither;
  Outcome with_flight_recorder;
  Outcome with_whyhang;
};

struct Session {
  JobRunner& jobs;
  const Machine& machine;
  int stall_timeout = 0;  // the least that jobs have been seen to need in order to start
  std::vector<CostRound> cost_rounds;
};

struct Check {
  std::string_view name;
  std::string (*obstacle)(const Machine&);  // why it is skipped, or nothing
  std::function<Result(Session&)> run;
  bool is_of_a_library = false;  // other than PyTorch, and named after it
};

std::span<const Check> all_checks();

// What a healthy job must show beyond its collectives, to prove that the library was at work.
enum class Sign : std::uint8_t { ddp_steps, fsdp_calls, graph_replays, kernels };

Result check_training(Session& session, const std::string& function, Sign sign);
Result check_profiler(Session& session);

// A job in faulty_jobs.py, and the finding that it must get.
struct Fault {
  std::string function;
  std::optional<Code> code;   // without one, any hang will do that blames neither the network nor an innocent rank
  Role role = Role::culprit;  // of the marked line
  bool is_stall = false;      // so it is found only at the timeout
  bool may_not_hang = false;
  std::string flag;
  std::vector<std::string> parameters;
  std::vector<std::string> outputs;
  std::string kernel;  // a part of its name
};

Result check_verdict(Session& session, const Fault& fault);
// A healthy job over that library is clean, and a faulty one gets its verdict.
Result check_library(JobRunner& jobs, const std::string& library);
Result check_markers(Session& session);

// It is too high only if it passes both limits, since a fixed cost is a large share of next to nothing.
struct CostLimit {
  std::string fact;
  std::string unit;
  double ratio;
  double added_seconds;
};

Result check_cost(Session& session, const CostLimit& limit);

}  // namespace whyhang::cli::selftest
