// The library's own threads and children. They block the job's signals, so that those still reach the job's threads.
#pragma once

#include <pthread.h>

#include <cstddef>
#include <cstdint>

namespace whyhang::interpose {

// Both throw std::runtime_error.
pthread_t start_joinable_thread(const char* name, void* (*work)(void*), void* argument);
void start_thread(const char* name, void* (*work)(void*), void* argument);

// Never more than exist.
std::uint32_t count_own_threads();

inline constexpr std::size_t kHiddenChildStackBytes = std::size_t{128} << 10U;

// Runs `work` in a process that shares our memory, has all signals blocked, sends none when it ends, and cannot be seen
// by a plain wait(). It is safe in a signal handler.
void run_in_hidden_child(int (*work)(void*), void* argument);

}  // namespace whyhang::interpose
