#pragma once

#include <string>
#include <vector>

#include "analyzer/match/root.h"

namespace whyhang {

// A line for each step of a cycle, in its order: "rank 2 waits in barrier in group "a" (gloo) at train.py:25 for ranks
// 0, 1".
std::vector<std::string> describe_cycle(const Participants& waiters);

}  // namespace whyhang
