#include "monitor/launch/process_tree.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>
#include <utility>

#include "report/report_options.h"

namespace whyhang {
namespace {

using Clock = std::chrono::steady_clock;

// A process inside a device driver can outlast SIGKILL.
constexpr std::chrono::seconds kLongestWaitForTheKilled{20};

[[noreturn]] void become(const std::vector<std::string>& command, const ProcessTree::Options& options,
                         const sigset_t& mask, int error_pipe) {
  for (const auto& [name, value] : options.environment) setenv(name.c_str(), value.c_str(), 1);
  if (options.stdout_to_stderr) dup2(STDERR_FILENO, STDOUT_FILENO);
  if (options.ends_with_us) prctl(PR_SET_PDEATHSIG, SIGTERM);
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  const int error = replace_process(command);
  [[maybe_unused]] const ssize_t written = write(error_pipe, &error, sizeof error);
  _exit(EXIT_FAILURE);
}

}  // namespace

ProcessTable::ProcessTable() {
  constexpr std::uintmax_t kLinksOfOneTask = 3;  // with . and ..
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end; entry.increment(error)) {
    if (std::isdigit(entry->path().filename().string().front()) == 0) continue;
    std::ostringstream contents;
    contents << std::ifstream(entry->path() / "stat").rdbuf();
    const std::string text = contents.str();
    std::istringstream fields(text.substr(text.rfind(')') + 1));  // the name before it may hold anything
    char state = 0;
    pid_t parent = 0;
    if (!(fields >> state >> parent)) continue;
    const pid_t process = std::stoi(text);
    children_.emplace(parent, process);
    parents_[process] = parent;
    // Its other threads may outlive the first, and hold its files.
    std::error_code gone;
    if (state == 'Z' && hard_link_count(entry->path() / "task", gone) <= kLinksOfOneTask) zombies_.insert(process);
  }
}

std::vector<pid_t> ProcessTable::below(std::vector<pid_t> tops, const std::set<pid_t>& excluded) const {
  std::vector<pid_t> found = std::move(tops);
  const auto given = std::ssize(found);
  for (std::size_t next = 0; next < found.size(); ++next) {
    const auto [first, last] = children_.equal_range(found[next]);
    for (auto child = first; child != last; ++child) {
      if (!excluded.contains(child->second)) found.push_back(child->second);
    }
  }
  found.erase(found.begin(), found.begin() + given);
  return found;
}

pid_t ProcessTable::branch_of(pid_t process, pid_t ancestor) const {
  for (std::size_t depth = 0; depth < parents_.size() && parents_.contains(process); ++depth) {
    if (parents_.at(process) == ancestor) return process;
    process = parents_.at(process);
  }
  return 0;
}

std::vector<pid_t> descendants(const std::set<pid_t>& excluded) { return ProcessTable().below({getpid()}, excluded); }

std::filesystem::path program_of(pid_t process) {
  std::error_code error;
  return std::filesystem::read_symlink(fmt::format("/proc/{}/exe", process), error);
}

// A process that is gone is forgotten at once, since its number may be given out again.
void kill_with_descendants(const std::vector<pid_t>& tops) {
  std::set<pid_t> left(tops.begin(), tops.end());
  const auto find = [&] {
    const ProcessTable table;
    for (const pid_t process : table.below({left.begin(), left.end()})) left.insert(process);
    std::erase_if(left, [&](pid_t process) { return table.has_ended(process); });
    return std::vector(left.begin(), left.end());
  };
  stop_and_kill(find, kLongestWaitForTheKilled);
}

// All are stopped before any is killed. Otherwise they would record each other's deaths, and a launcher would restart
// them.
void stop_and_kill(const std::function<std::vector<pid_t>()>& find, std::chrono::seconds longest_wait) {
  std::set<pid_t> stopped;
  for (bool found_more = true; found_more;) {
    found_more = false;
    for (const pid_t process : find()) {
      if (stopped.insert(process).second && kill(process, SIGSTOP) == 0) found_more = true;
    }
  }
  const auto deadline = std::chrono::steady_clock::now() + longest_wait;
  for (auto left = find(); !left.empty() && std::chrono::steady_clock::now() < deadline; left = find()) {
    for (const pid_t process : left) kill(process, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

int replace_process(const std::vector<std::string>& command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments.front(), arguments.data());
  return errno;
}

ProcessTree::ProcessTree(const std::vector<std::string>& command, const Options& options)
    : ends_with_us_(options.ends_with_us) {
  for (const pid_t process : descendants({})) inherited_.insert(process);
  // Orphans become ours, so that a rank is still found after its launcher has died.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const sighandler_t on_child = std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, the command's status is lost
  sigemptyset(&watched_);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&watched_, signal);  // as under nohup
  }
  sigset_t original_mask;
  sigprocmask(SIG_BLOCK, &watched_, &original_mask);

  std::array<int, 2> error_pipe{};
  int error = pipe2(error_pipe.data(), O_CLOEXEC) == 0 && (child_ = fork()) >= 0 ? 0 : errno;
  if (error == 0 && child_ == 0) {
    std::signal(SIGCHLD, on_child);
    become(command, options, original_mask, error_pipe[1]);
  }
  if (error == 0) {
    close(error_pipe[1]);
    [[maybe_unused]] const ssize_t got = read(error_pipe[0], &error, sizeof error);
    close(error_pipe[0]);
  }
  if (error != 0)
    throw UsageError(
        fmt::format("cannot start {}: {}; check the command after `--`", command.front(), std::strerror(error)));
  observer_.emplace(child_, watched_);
  // Neither a reader that has gone nor a log at its size limit may end us while the job runs.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
}

ProcessTree::~ProcessTree() {
  if (ends_with_us_) kill_all();
}

void ProcessTree::reap() {
  int status = 0;
  for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
    if (ended == child_ && !status_) status_ = status;
    inherited_.erase(ended);
  }
}

std::optional<siginfo_t> ProcessTree::wait(std::chrono::milliseconds duration) {
  const auto deadline = Clock::now() + duration;
  const bool had_ended = status_.has_value();
  for (reap(); status_.has_value() == had_ended && Clock::now() < deadline; reap()) {
    const auto left = std::max<std::int64_t>(std::chrono::nanoseconds(deadline - Clock::now()).count(), 0);
    const timespec timeout{left / 1'000'000'000, left % 1'000'000'000};
    siginfo_t signal{};
    if (sigtimedwait(&watched_, &signal, &timeout) > 0 && signal.si_signo != SIGCHLD) return signal;
  }
  if (!status_) observer_->note_quiet();
  return std::nullopt;
}

void ProcessTree::forward(const siginfo_t& signal) {
  if (!status_ && !observer_->has_seen(signal.si_signo)) kill(child_, signal.si_signo);
}

std::vector<pid_t> ProcessTree::processes() const {
  std::vector<pid_t> found = descendants(inherited_);
  std::erase_if(found, [&](pid_t process) { return spared_sessions_.contains(getsid(process)); });
  return found;
}

void ProcessTree::kill_all() {
  const auto find = [this] {
    reap();
    return processes();
  };
  stop_and_kill(find, kLongestWaitForTheKilled);
}

std::string describe_status(int status) {
  if (WIFEXITED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  return fmt::format("was ended by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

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
