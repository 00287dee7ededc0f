// A job's command as a child of ours, and everything that it starts.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "monitor/launch/signal_observer.h"

namespace whyhang {

// The processes below this one, whatever session they have moved to. Without those in `excluded`, and all below them.
std::vector<pid_t> descendants(const std::set<pid_t>& excluded);

// Returns once `find` finds none. It must reap those that are ours.
void stop_and_kill(const std::function<std::vector<pid_t>()>& find, std::chrono::seconds longest_wait);

// Returns only if the command cannot be started, with the errno that says why.
int replace_process(const std::vector<std::string>& command);

class ProcessTree {
 public:
  struct Options {
    std::map<std::string, std::string> environment;  // added to ours
    bool stdout_to_stderr = false;
    bool ends_with_us = false;
  };

  // Throws UsageError if the command cannot be started.
  ProcessTree(const std::vector<std::string>& command, const Options& options);
  ProcessTree(const ProcessTree&) = delete;
  ProcessTree& operator=(const ProcessTree&) = delete;
  ~ProcessTree();

  // Sleeps until the time is up, the command ends, or a signal that is meant for the job arrives, which it returns.
  std::optional<siginfo_t> wait(std::chrono::milliseconds duration);
  // As waitpid gave it.
  const std::optional<int>& status() const { return status_; }
  // Unless the command has got it too.
  void forward(const siginfo_t& signal);
  // Returns once every descendant is gone, whatever session it has moved to.
  void kill_all();

 private:
  void reap();

  // A shell that became this process leaves it its other children, such as the tee in `> >(tee log)`.
  std::set<pid_t> strangers_;
  sigset_t watched_{};
  pid_t child_ = 0;
  bool ends_with_us_;
  std::optional<int> status_;
  std::optional<SignalObserver> observer_;
};

// "exited with status 1", "was ended by signal 9 (Killed)"
std::string describe_status(int status);

}  // namespace whyhang
