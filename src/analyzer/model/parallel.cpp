#include "analyzer/model/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

namespace whyhang {
namespace {

constexpr std::size_t kRanksWorthAThread = 1024;

}  // namespace

void run_on_cores(std::size_t most, const std::function<void()>& work) {
  constexpr std::size_t kMaxThreads = 16;  // a login node is shared, and each may hold an unpacked module of 100 MB
  cpu_set_t allowed;
  const std::size_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < std::min({cores, most, kMaxThreads})) helpers.emplace_back(work);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads do the same work
  }
  work();
}

void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
  const auto take_turns = [&] {
    try {
      for (std::size_t index = next++; index < count; index = next++) work(index);
    } catch (...) {
      next = count;
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  };
  run_on_cores(count, take_turns);
  if (failure) std::rethrow_exception(failure);
}

void for_each_rank(std::size_t count, const std::function<void(std::size_t)>& work) {
  for_each_in_parallel((count + kRanksWorthAThread - 1) / kRanksWorthAThread, [&](std::size_t run) {
    for (std::size_t index = run * kRanksWorthAThread; index < std::min(count, (run + 1) * kRanksWorthAThread); ++index)
      work(index);
  });
}

void run_side_by_side(std::size_t ranks, const std::function<void()>& first, const std::function<void()>& second) {
  if (ranks >= kRanksWorthAThread)
    return for_each_in_parallel(2, [&](std::size_t index) { (index == 0 ? first : second)(); });
  first();
  second();
}

}  // namespace whyhang
