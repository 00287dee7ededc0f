#include "cli/selftest/children.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "monitor/launch/process_tree.h"
#include "report/report_options.h"

namespace whyhang::cli::selftest {
namespace {

// A process inside a device driver can outlast SIGKILL.
constexpr std::chrono::seconds kTimeToDie{10};

[[noreturn]] void execute(const std::vector<std::string>& command, const std::filesystem::path& log) {
  dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
  const int output = open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND, S_IRUSR | S_IWUSR);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  const int error = replace_process(command);
  dprintf(STDERR_FILENO, "cannot start %s: %s\n", command.front().c_str(), std::strerror(error));
  _exit(EXIT_FAILURE);
}

}  // namespace

Children::Children() {
  for (const pid_t process : descendants({})) inherited_.insert(process);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, statuses are lost
  sigemptyset(&watched_);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&watched_, signal);  // as under nohup
  }
  sigprocmask(SIG_BLOCK, &watched_, &original_mask_);
}

// Signals stay blocked, so that a second Ctrl-C cuts short neither the cleaning up nor the report.
Children::~Children() {
  spared_.clear();
  kill_newcomers();
}

pid_t Children::start(const std::vector<std::string>& command, const Variables& variables,
                      const std::filesystem::path& log, int death_signal) {
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) throw UsageError(fmt::format("cannot start a process: {}; raise `ulimit -u`", std::strerror(errno)));
  if (child > 0) {
    statuses_.erase(child);
    return child;
  }
  setpgid(0, 0);  // Ctrl-C is for us alone, or it would look like a job's failure
  sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
  prctl(PR_SET_PDEATHSIG, death_signal);
  if (getppid() != parent) _exit(EXIT_FAILURE);
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  execute(command, log);
}

std::optional<int> Children::status_of(pid_t child) const {
  return statuses_.contains(child) ? std::optional(statuses_.at(child)) : std::nullopt;
}

void Children::reap() {
  int status = 0;
  for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) statuses_[ended] = status;
}

void Children::pause() {
  constexpr timespec kMoment{0, 20'000'000};
  if (const int signal = sigtimedwait(&watched_, nullptr, &kMoment); signal > 0) throw Interruption(signal);
  reap();
}

void Children::spare_all() {
  for (const pid_t process : descendants(inherited_)) spared_.insert(process);
}

void Children::kill_newcomers() {
  const auto find = [this] {
    reap();
    std::vector<pid_t> found = descendants(inherited_);
    std::erase_if(found, [this](pid_t process) { return spared_.contains(process); });
    return found;
  };
  stop_and_kill(find, kTimeToDie);
  for (const pid_t survivor : find()) spared_.insert(survivor);  // or each later job would wait for it too
}

}  // namespace whyhang::cli::selftest
