#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/diagnose/allowance.h"

namespace whyhang {

struct JobOptions {
  std::vector<std::string> command;
  std::filesystem::path directory;
  std::optional<double> timeout;
  bool kernels = false;
  bool barriers = false;
  bool native_stacks = false;
  bool nccl_profiler = false;
  Allowances allowances;
  std::string progress;  // empty leaves it to the environment
};

inline constexpr const char* kPreloadVariable = "LD_PRELOAD";

// The environment that makes a job record. What is preloaded already is left for the caller to append. Throws
// UsageError if the library cannot be preloaded.
std::map<std::string, std::string> recording_variables(const JobOptions& job);
// The words of WHYHANG_ALLOW.
std::vector<std::string> allowed_by_environment();

}  // namespace whyhang
