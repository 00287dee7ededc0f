// Which report a command is to write, and how the command then ends.
#pragma once

#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>

#include "analyzer/model/finding.h"

namespace whyhang {

enum ExitCode : std::uint8_t { kNothingFound = 0, kFound = 1, kBadInput = 2, kTooLittleEvidence = 3 };

// what() is one line with the cause and the remedy.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct ReportOptions {
  std::string format = "text";  // the name of one of kOutputFormats
  std::filesystem::path file;   // empty for stdout
  Severity fail_on = Severity::error;
};

}  // namespace whyhang
