#include "interpose/core/reporter.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <climits>
#include <csignal>
#include <string_view>

#include "trace/settings.h"

namespace whyhang::interpose {
namespace {

struct Reporter {
  std::array<char, PATH_MAX> starting_directory;
  std::array<char, PATH_MAX> directory;
  std::array<char, PATH_MAX> program;  // empty if none is to be started
} reporter;

// An empty path if it does not fit.
void make_absolute(std::array<char, PATH_MAX>& path, std::string_view first, std::string_view second = {}) {
  const bool is_relative = !first.starts_with('/');
  std::size_t size = 0;
  for (const std::string_view part : {std::string_view(is_relative ? reporter.starting_directory.data() : ""),
                                      std::string_view(is_relative ? "/" : ""), first, second}) {
    size += part.copy(path.data() + size, path.size() - size);
  }
  path[size < path.size() ? size : 0] = '\0';
}

[[gnu::constructor]] void prepare_reporter_at_start() {
  if (getcwd(reporter.starting_directory.data(), PATH_MAX) == nullptr) reporter.starting_directory = {'.'};
  prepare_reporter();
}

struct Start {
  std::array<const char*, 7> arguments;
  std::byte* second_stack;
};

// A socket that the reporter held would keep the peers from learning that this rank has died.
int become_reporter(void* argument) {
  constexpr int kMostDescriptors = 65536;
  constexpr long kCloseRange = 436;
  const auto& arguments = static_cast<Start*>(argument)->arguments;
  setsid();  // or the launcher would end it along with the rank
  const int nowhere = open("/dev/null", O_RDWR);
  dup2(nowhere, STDIN_FILENO);
  dup2(nowhere, STDOUT_FILENO);
  if (syscall(kCloseRange, STDERR_FILENO + 1, ~0U, 0) != 0) {
    for (int descriptor = STDERR_FILENO + 1; descriptor < kMostDescriptors; ++descriptor) close(descriptor);
  }
  execve(arguments.front(), const_cast<char* const*>(arguments.data()), environ);
  return 1;
}

int start_orphan(void* argument) {
  clone(become_reporter, static_cast<Start*>(argument)->second_stack, CLONE_VM | CLONE_VFORK | SIGCHLD, argument);
  return 0;
}

}  // namespace

const char* trace_directory_of_children() { return reporter.directory.data(); }

void prepare_reporter() {
  make_absolute(reporter.directory, trace::kDirectorySetting.read());
  reporter.program[0] = '\0';
  Dl_info library{};
  const bool is_unwatched = trace::kInvocationSetting.read().empty() && trace::kVerdictSetting.is_on();
  if (!is_unwatched || dladdr(reinterpret_cast<void*>(&prepare_reporter), &library) == 0) return;
  const std::string_view path = library.dli_fname;
  make_absolute(reporter.program, path.substr(0, path.rfind('/') + 1), "../bin/whyhang");
}

// The job must not get a child that it did not ask for. So the reporter is started by a go-between that shares our
// memory, sends no signal when it ends, and cannot be seen by a plain wait().
void start_reporter(const trace::Header& rank, bool has_ended) {
  constexpr std::size_t kStackBytes = std::size_t{64} << 10U;
  if (reporter.program[0] == '\0' || getpid() == 1) return;  // orphans would come back to process 1
  const int error = errno;
  void* stacks = mmap(nullptr, 2 * kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (stacks != MAP_FAILED) {
    std::array<char, 16> pid{};
    std::to_chars(pid.begin(), pid.end() - 1, rank.pid);
    std::array<char, 20> job{};
    std::to_chars(job.begin(), job.end() - 1, trace::Hash().add(trace::text_of(rank.job)).add(rank.attempt).value(),
                  16);
    Start start{{reporter.program.data(), "verdict", reporter.directory.data(), pid.data(), job.data(),
                 has_ended ? "ended" : "waiting", nullptr},
                static_cast<std::byte*>(stacks) + kStackBytes};
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const pid_t go_between = clone(start_orphan, start.second_stack + kStackBytes, CLONE_VM | CLONE_VFORK, &start);
    if (go_between > 0) syscall(SYS_wait4, go_between, nullptr, __WCLONE, nullptr);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    munmap(stacks, 2 * kStackBytes);
  }
  errno = error;
}

}  // namespace whyhang::interpose
