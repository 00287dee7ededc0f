#pragma once

#include <filesystem>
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

}  // namespace whyhang
