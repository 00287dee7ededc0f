// A launcher is no rank, but it alone learns which signal ended one, and whether it sent that signal itself. Shells
// call these functions from signal handlers, so nothing here allocates or takes a lock.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>

#include "interpose/loader/next_function.h"
#include "interpose/os/own_threads.h"
#include "interpose/os/unnoticed.h"
#include "interpose/recorder/file_server.h"
#include "interpose/watchdog/reporter.h"
#include "trace/snapshots/deaths.h"

namespace whyhang::interpose {
namespace {

constinit NextFunction<pid_t(pid_t, int*, int, rusage*)> next_wait4("wait4");
constinit NextFunction<pid_t(pid_t, int*, int)> next_waitpid("waitpid");
constinit NextFunction<pid_t(int*)> next_wait("wait");
constinit NextFunction<int(idtype_t, id_t, siginfo_t*, int)> next_waitid("waitid");
constinit NextFunction<int(pid_t, int)> next_kill("kill");
constinit NextFunction<int(pid_t, int)> next_killpg("killpg");

[[gnu::constructor]] void find_reaping_functions() {
  next_wait4.get();
  next_waitpid.get();
  next_wait.get();
  next_waitid.get();
  next_kill.get();
  next_killpg.get();
}

// The latest that this process has sent, as process << 8 | signal.
constinit std::array<std::atomic<std::uint64_t>, 256> sent_signals{};
constinit std::atomic<std::size_t> sent_count = 0;

std::uint64_t pack_signal(pid_t process, int signal) {
  return (static_cast<std::uint64_t>(process < 0 ? -std::int64_t{process} : process) << 8U) |
         static_cast<std::uint8_t>(signal);
}

void note_sent(pid_t process, int signal) {
  if (signal != 0) sent_signals[sent_count++ % sent_signals.size()] = pack_signal(process, signal);
}

struct Death {
  pid_t parent;
  pid_t child;
  int signal;
  bool was_ours;
  std::optional<std::uint64_t> job;
};

// The folder's server may be down, and only the end of a process gets a thread out of a call to it.
int write_termination_or_expire(void* argument) {
  Death& death = *static_cast<Death*>(argument);
  sigset_t only_alarm;
  sigemptyset(&only_alarm);
  sigaddset(&only_alarm, SIGALRM);
  std::signal(SIGALRM, SIG_DFL);
  sigprocmask(SIG_UNBLOCK, &only_alarm, nullptr);
  alarm(kLongestWaitForFilesNs / kSecondNs);
  death.job =
      trace::write_termination(trace_directory_of_children(), death.parent, death.child, death.signal, death.was_ours);
  return 0;
}

std::optional<std::uint64_t> write_termination_in_time(pid_t child, int signal, bool was_ours) {
  constexpr std::uint64_t kPauseAfterExpiryNs = 60 * kSecondNs;
  static constinit std::atomic<std::uint64_t> next_try_ns = 0;
  const std::uint64_t started = now_ns();
  if (started < next_try_ns || is_trace_folder_overdue()) return std::nullopt;
  Death death{getpid(), child, signal, was_ours, std::nullopt};
  run_in_hidden_child(write_termination_or_expire, &death);
  if (now_ns() - started >= kLongestWaitForFilesNs) next_try_ns = now_ns() + kPauseAfterExpiryNs;
  return death.job;
}

// SIGPIPE is how the members of a pipeline end every day.
[[gnu::noinline]] void note_death(pid_t child, int signal) {
  if (signal == SIGPIPE) return;
  const Unnoticed unnoticed;
  const bool was_ours =
      std::ranges::any_of(sent_signals, [&](const auto& sent) { return sent == pack_signal(child, signal); });
  if (const auto job = write_termination_in_time(child, signal, was_ours)) start_reporter(child, *job, true);
}

// A rank may answer our signal by exiting with an error, which is then no fault of its own.
[[gnu::noinline]] void note_failure(pid_t child) {
  const Unnoticed unnoticed;
  if (std::ranges::any_of(sent_signals, [&](const auto& sent) { return sent >> 8U == pack_signal(child, 0) >> 8U; }))
    write_termination_in_time(child, 0, true);
}

template <typename Reap>
pid_t reap(int* status, const Reap& real) {
  int own_status = 0;
  int* place = status != nullptr ? status : &own_status;
  const pid_t child = real(place);
  if (child > 0 && WIFSIGNALED(*place)) note_death(child, WTERMSIG(*place));
  if (child > 0 && WIFEXITED(*place) && WEXITSTATUS(*place) != 0) note_failure(child);
  return child;
}

}  // namespace

#pragma GCC visibility push(default)
pid_t hooked_wait4(pid_t child, int* status, int options, rusage* usage) __asm__("wait4");
pid_t hooked_wait3(int* status, int options, rusage* usage) __asm__("wait3");
pid_t hooked_waitpid(pid_t child, int* status, int options) __asm__("waitpid");
pid_t hooked_wait(int* status) __asm__("wait");
int hooked_waitid(idtype_t type, id_t id, siginfo_t* information, int options) __asm__("waitid");
int hooked_kill(pid_t process, int signal) __asm__("kill");
int hooked_killpg(pid_t group, int signal) __asm__("killpg");
#pragma GCC visibility pop

pid_t hooked_wait4(pid_t child, int* status, int options, rusage* usage) {
  return reap(status, [&](int* place) { return next_wait4.get()(child, place, options, usage); });
}

pid_t hooked_wait3(int* status, int options, rusage* usage) {
  return reap(status, [&](int* place) { return next_wait4.get()(-1, place, options, usage); });
}

pid_t hooked_waitpid(pid_t child, int* status, int options) {
  return reap(status, [&](int* place) { return next_waitpid.get()(child, place, options); });
}

pid_t hooked_wait(int* status) {
  return reap(status, [](int* place) { return next_wait.get()(place); });
}

int hooked_waitid(idtype_t type, id_t id, siginfo_t* information, int options) {
  const int result = next_waitid.get()(type, id, information, options);
  const bool has_news = result == 0 && information != nullptr && information->si_pid != 0;
  if (has_news && (information->si_code == CLD_KILLED || information->si_code == CLD_DUMPED))
    note_death(information->si_pid, information->si_status);
  if (has_news && information->si_code == CLD_EXITED && information->si_status != 0) note_failure(information->si_pid);
  return result;
}

int hooked_kill(pid_t process, int signal) {
  note_sent(process, signal);
  return next_kill.get()(process, signal);
}

int hooked_killpg(pid_t group, int signal) {
  note_sent(group, signal);
  return next_killpg.get()(group, signal);
}

}  // namespace whyhang::interpose
