#pragma once

#include <string>
#include <vector>

#include "cli/selftest/job_runner.h"

namespace whyhang::cli::selftest {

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

  bool has_cuda() const { return !devices.empty(); }
  bool is_emulated() const;
  // A job with a rank for each GPU, within those bounds. Ranks share GPUs if there are too few.
  JobRequest request(std::string function, int fewest_ranks, int most_ranks) const;
  // "3 ranks over NCCL on 1 GPU"
  std::string place_of(const JobRequest& job) const;
};

Machine examine_machine(JobRunner& jobs);

}  // namespace whyhang::cli::selftest
