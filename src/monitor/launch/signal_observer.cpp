#include "monitor/launch/signal_observer.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <fstream>
#include <string>
#include <thread>
#include <utility>

namespace whyhang {

SignalObserver::SignalObserver(pid_t command, const sigset_t& signals) : command_(command), signals_(signals) {
  start();
}

SignalObserver::~SignalObserver() { close(input_); }

// It is another program, so that a signal to all that are named whyhang does not reach it. It shares our process group
// for as long as the command does.
void SignalObserver::start() {
  std::array<int, 2> input{};
  if (pipe2(input.data(), O_CLOEXEC) != 0) return;
  is_in_our_group_ = getpgid(command_) == getpgrp();
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input[0], STDIN_FILENO);
  for (const int output : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&files, output, "/dev/null", O_WRONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &signals_);
  posix_spawnattr_setflags(&attributes,
                           is_in_our_group_ ? POSIX_SPAWN_SETSIGMASK : POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
  std::string name = "cat";
  const std::array<char*, 2> arguments{name.data(), nullptr};
  if (posix_spawnp(&observer_, name.c_str(), &files, &attributes, arguments.data(), &arguments.back()) != 0)
    observer_ = 0;
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  close(input[0]);
  close(std::exchange(input_, input[1]));
}

// A pending signal stays so, and only a new observer can see it again.
void SignalObserver::collect() {
  std::ifstream status(fmt::format("/proc/{}/status", observer_));
  for (std::string word; status >> word && word != "ShdPnd:";) {
  }
  std::uint64_t pending = 0;
  status >> std::hex >> pending;
  const bool has_command_moved = is_in_our_group_ != (getpgid(command_) == getpgrp());
  if (!has_command_moved) seen_ |= pending;
  if (pending != 0 || has_command_moved) start();
}

bool SignalObserver::has_seen(int signal) {
  constexpr int kLooks = 10;
  constexpr std::chrono::milliseconds kPause{20};
  const std::uint64_t bit = std::uint64_t{1} << static_cast<unsigned>(signal - 1);
  collect();
  for (int look = 0; (seen_ & bit) == 0 && look < kLooks; ++look) {
    std::this_thread::sleep_for(kPause);
    collect();
  }
  return (std::exchange(seen_, seen_ & ~bit) & bit) != 0;
}

void SignalObserver::note_quiet() {
  seen_ = 0;
  collect();
}

}  // namespace whyhang
