#pragma once

#include <cstddef>

namespace whyhang::interpose {

inline constexpr std::size_t kHiddenChildStackBytes = std::size_t{128} << 10U;

// Runs `work` in a process that shares our memory, has all signals blocked, sends none when it ends, and cannot be seen
// by a plain wait(). It is safe in a signal handler.
void run_in_hidden_child(int (*work)(void*), void* argument);

}  // namespace whyhang::interpose
