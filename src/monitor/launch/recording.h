#pragma once

#include <map>
#include <string>
#include <vector>

#include "monitor/launch/job_options.h"

namespace whyhang {

inline constexpr const char* kPreloadVariable = "LD_PRELOAD";

// The environment that makes a job record. What is preloaded already is left for the caller to append. Throws
// UsageError if the library cannot be preloaded.
std::map<std::string, std::string> recording_variables(const JobOptions& job);
// The words of WHYHANG_ALLOW.
std::vector<std::string> allowed_by_environment();

}  // namespace whyhang
