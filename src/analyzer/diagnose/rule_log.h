#pragma once

#include <functional>
#include <string>

namespace whyhang {

// Gets a line for each rule that is tried, with what came of it. No line holds any text of the job's. May be empty.
using RuleLog = std::function<void(const std::string& line)>;

}  // namespace whyhang
