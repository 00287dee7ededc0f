// The processes below this one, whatever session they have moved to.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <set>
#include <vector>

namespace whyhang {

// Without those in `excluded`, and all below them.
std::vector<pid_t> descendants(const std::set<pid_t>& excluded);

// Returns once `find` finds none. It must reap those that are ours.
void stop_and_kill(const std::function<std::vector<pid_t>()>& find, std::chrono::seconds longest_wait);

}  // namespace whyhang
