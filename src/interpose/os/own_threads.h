// The library's threads. They block the job's signals, so that those still reach the job's threads.
#pragma once

#include <pthread.h>

#include <cstdint>

namespace whyhang::interpose {

// Both throw std::runtime_error.
pthread_t start_joinable_thread(const char* name, void* (*work)(void*), void* argument);
void start_thread(const char* name, void* (*work)(void*), void* argument);

// Never more than exist.
std::uint32_t count_own_threads();

}  // namespace whyhang::interpose
