// What the traces of a healthy job show that the library has done.
#pragma once

#include <optional>
#include <string>

#include "cli/selftest/checks.h"

namespace whyhang::cli::selftest {

struct RecordedJob {
  std::string problem;    // a failure, a false alarm, or what the library did not record; with a bug report's details
  std::size_t calls = 0;  // of one rank
  std::string markers;    // "by events"; empty over Gloo
};

RecordedJob inspect_recording(const JobRequest& job, const Outcome& outcome, std::optional<Sign> sign = {});

}  // namespace whyhang::cli::selftest
