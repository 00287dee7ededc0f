// A job's command as a child of ours, and everything that it starts.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace whyhang {

// The processes below this one, whatever session they have moved to. Without those in `excluded`, and all below them.
std::vector<pid_t> descendants(const std::set<pid_t>& excluded);

// Who has started whom, at one moment.
class ProcessTable {
 public:
  ProcessTable();

  std::vector<pid_t> below(std::vector<pid_t> tops, const std::set<pid_t>& excluded = {}) const;
  // The child of `ancestor` that the process is or descends from. Zero if there is none.
  pid_t branch_of(pid_t process, pid_t ancestor) const;
  bool has_ended(pid_t process) const { return !parents_.contains(process) || zombies_.contains(process); }

 private:
  std::multimap<pid_t, pid_t> children_;
  std::map<pid_t, pid_t> parents_;
  std::set<pid_t> zombies_;
};

// Empty if the process is gone.
std::filesystem::path program_of(pid_t process);

// Kills these and all below them, and leaves them for their parents to reap.
void kill_with_descendants(const std::vector<pid_t>& tops);

// Returns once `find` finds none. It must reap those that are ours.
void stop_and_kill(const std::function<std::vector<pid_t>()>& find, std::chrono::seconds longest_wait);

// Returns only if the command cannot be started, with the errno that says why.
int replace_process(const std::vector<std::string>& command);

// Slurm, a terminal and `kill -- -GROUP` signal every process of a job, and `kill PID` only one. Nothing in the signal
// says which it was. So an idle process stands beside the command with the signals blocked: what is pending there has
// reached the command too.
class SignalObserver {
 public:
  SignalObserver(pid_t command, const sigset_t& signals);
  SignalObserver(const SignalObserver&) = delete;
  SignalObserver& operator=(const SignalObserver&) = delete;
  ~SignalObserver();

  // For a signal that we have received. The sender gets a moment to reach the others.
  bool has_seen(int signal);
  // For when none has come to us for a while. What the observer alone has got is then forgotten.
  void note_quiet();

 private:
  void start();
  void collect();

  pid_t command_;
  sigset_t signals_;
  pid_t observer_ = 0;
  int input_ = -1;  // it ends when this is closed
  bool is_in_our_group_ = true;
  std::uint64_t seen_ = 0;  // a bit for each signal, as /proc has them
};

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
  std::vector<pid_t> processes() const;
  // For a child that is no part of the job, and leads a session. Its orphans are known by that.
  void spare_session(pid_t leader) { spared_sessions_.insert(leader); }

 private:
  void reap();

  // A shell that became this process leaves it its other children, such as the tee in `> >(tee log)`.
  std::set<pid_t> inherited_;
  std::set<pid_t> spared_sessions_;
  sigset_t watched_{};
  pid_t child_ = 0;
  bool ends_with_us_;
  std::optional<int> status_;
  std::optional<SignalObserver> observer_;
};

// "exited with status 1", "was ended by signal 9 (Killed)"
std::string describe_status(int status);

}  // namespace whyhang
