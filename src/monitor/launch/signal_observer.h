// Slurm, a terminal and `kill -- -GROUP` signal every process of a job, and `kill PID` only one. Nothing in the signal
// says which it was. So an idle process stands beside the command with the signals blocked: what is pending there has
// reached the command too.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <cstdint>

namespace whyhang {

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

}  // namespace whyhang
