#include "interpose/os/fork_delay.h"

#include <pthread.h>
#include <sched.h>

#include <atomic>

#include "interpose/os/clock.h"

namespace whyhang::interpose {
namespace {

constinit std::atomic<int> delaying_threads = 0;
constinit std::atomic<int> forks_under_way = 0;
[[gnu::tls_model("initial-exec")]] constinit thread_local int own_delays = 0;
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_forking = false;

template <typename Condition>
bool comes_true(const Condition& condition) {
  for (const std::uint64_t deadline = now_ns() + kSecondNs; !condition(); sched_yield()) {
    if (now_ns() > deadline) return false;
  }
  return true;
}

void before_fork() {
  if (is_forking) return;
  is_forking = true;
  ++forks_under_way;
  comes_true([] { return delaying_threads == (own_delays > 0 ? 1 : 0); });
}

void after_fork_in_parent() {
  if (is_forking) --forks_under_way;
  is_forking = false;
}

void after_fork_in_child() {
  delaying_threads = own_delays > 0 ? 1 : 0;
  forks_under_way = 0;
  is_forking = false;
}

bool try_to_delay() {
  if (forks_under_way > 0 && !is_forking) return false;
  ++delaying_threads;
  if (forks_under_way == 0 || is_forking) return true;
  --delaying_threads;
  return false;
}

}  // namespace

ForkDelay::ForkDelay() {
  // Threads that come at once each add the handlers, since a child could inherit a wait for the first.
  static constinit std::atomic<bool> has_handlers = false;
  if (!has_handlers) has_handlers = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0;
  if (own_delays == 0 && !comes_true(try_to_delay)) ++delaying_threads;
  ++own_delays;
}

ForkDelay::~ForkDelay() {
  if (--own_delays == 0) --delaying_threads;
}

}  // namespace whyhang::interpose
