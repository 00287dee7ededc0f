#include "monitor/stand_in.h"

#include <condition_variable>
#include <cstdlib>
#include <iostream>
#include <mutex>

namespace whyhang {
namespace {

bool is_stopped_within(const std::stop_token& stop, std::chrono::seconds duration) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return std::condition_variable_any().wait_for(lock, stop, duration, [&] { return stop.stop_requested(); });
}

void tend(const std::stop_token& stop, ProcessTree& tree, int (*exit_like)(int)) {
  using namespace std::chrono_literals;
  if (is_stopped_within(stop, 1s)) return;
  while (!stop.stop_requested() && !tree.status()) {
    if (const auto signal = tree.wait(200ms)) tree.forward(*signal);
  }
  if (is_stopped_within(stop, 60s)) return;
  std::cerr << "whyhang: no verdict, since the trace folder is slow or does not answer; try `whyhang analyze` later\n";
  std::_Exit(exit_like(*tree.status()));
}

}  // namespace

StandIn::StandIn(ProcessTree& tree, int (*exit_like)(int)) : thread_(tend, std::ref(tree), exit_like) {}

}  // namespace whyhang
