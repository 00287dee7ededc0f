// `whyhang selftest`: small healthy and faulty jobs on this machine's own PyTorch and GPUs.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "report/report_options.h"

namespace whyhang::cli::selftest {

inline constexpr double kTimeForACheck = 75;

struct Options {
  bool prints_json = false;
  std::vector<std::string> only;
  std::filesystem::path directory;  // empty keeps nothing
  std::optional<double> timeout;
};

std::vector<std::string> names_of_checks();
// `python` may be empty, or begin with a wrapper.
int run(const Options& options, std::vector<std::string> python);

}  // namespace whyhang::cli::selftest
