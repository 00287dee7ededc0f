// Findings that the user has declared to be intended.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "analyzer/model/finding.h"

namespace whyhang {

struct Allowance {
  Code code{};
  std::string pattern;  // empty for all findings with that code
};
using Allowances = std::vector<Allowance>;

// From CODE[:PATTERN]. Throws std::invalid_argument with the cause and the remedy.
Allowance parse_allowance(std::string_view text);

// Turns the finding into a note if the patterns for its code match all its parameters, all its outputs or one of its
// lines. A hang or a failure cannot be meant, and stays as it is.
bool accept_if_allowed(Finding& finding, const Allowances& allowances);

}  // namespace whyhang
