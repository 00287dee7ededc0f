#pragma once

#include <map>
#include <string>

#include "cli/options.h"

namespace whyhang::cli {

inline constexpr const char* kPreloadVariable = "LD_PRELOAD";

// The environment that makes a job record. What is preloaded already is left for the caller to append. Throws
// UsageError if the library cannot be preloaded.
std::map<std::string, std::string> recording_variables(const JobOptions& job);

}  // namespace whyhang::cli
