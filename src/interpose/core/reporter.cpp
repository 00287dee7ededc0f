#include "interpose/core/reporter.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <csignal>
#include <string_view>

#include "interpose/core/file_thread.h"
#include "interpose/core/standard_error.h"
#include "interpose/core/starting_directory.h"
#include "interpose/core/unnoticed.h"
#include "trace/obituary.h"
#include "trace/settings.h"

namespace whyhang::interpose {
namespace {

struct Reporter {
  Path directory;
  Path program;
  const char* library;
  bool is_wanted;
} reporter;

[[gnu::constructor]] void prepare_reporter_at_start() { prepare_reporter(); }

// Beside a library in /tmp/x, anyone could have made /tmp/x/../bin/whyhang.
bool is_program_trusted() {
  Path path;
  make_absolute(path, reporter.library);
  struct stat library{};
  const auto is_trusted = [&](const Path& name) {
    struct stat file{};
    return lstat(name.data(), &file) == 0 &&
           (file.st_uid == library.st_uid || file.st_uid == geteuid() || file.st_uid == 0);
  };
  if (stat(path.data(), &library) != 0) return false;
  const std::string_view program = reporter.program.data();
  make_absolute(path, program.substr(0, program.rfind('/')));
  return is_trusted(path) && is_trusted(reporter.program);
}

// The reporter would come back as a child of the job's.
bool adopts_orphans() {
  int is_subreaper = 0;
  prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
  return is_subreaper != 0 || getpid() == 1;
}

struct Start {
  std::array<const char*, 7> arguments;
  std::byte* second_stack;
};

// A socket that the reporter held would keep the peers from learning that this rank has died.
int become_reporter(void* argument) {
  const auto& arguments = static_cast<Start*>(argument)->arguments;
  if (!is_program_trusted()) return 1;
  setsid();  // or the launcher would end it along with the rank
  const int last_to_silence = has_standard_error() ? STDOUT_FILENO : STDERR_FILENO;
  close(STDIN_FILENO);
  open("/dev/null", O_RDWR);
  for (int descriptor = STDOUT_FILENO; descriptor <= last_to_silence; ++descriptor) {
    close(descriptor);
    dup2(STDIN_FILENO, descriptor);
  }
  close_descriptors_from(STDERR_FILENO + 1);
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
  reporter.is_wanted = trace::kInvocationSetting.read().empty() && trace::kVerdictSetting.is_on();
  Dl_info library{};
  if (!reporter.is_wanted || reporter.library != nullptr || dladdr(&reporter, &library) == 0) return;
  reporter.library = library.dli_fname;
  const std::string_view path = library.dli_fname;
  make_absolute(reporter.program, path.substr(0, path.rfind('/') + 1), "../bin/whyhang");
}

// The job must not get a child that it did not ask for. So the reporter is started by a go-between that shares our
// memory, sends no signal when it ends, and cannot be seen by a plain wait().
void start_reporter(pid_t rank, std::uint64_t job_key, bool has_ended) {
  constexpr std::size_t kStackBytes = std::size_t{64} << 10U;
  const Unnoticed unnoticed;
  if (!reporter.is_wanted || reporter.program[0] == '\0' || adopts_orphans()) return;
  void* stacks = mmap(nullptr, 2 * kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (stacks != MAP_FAILED) {
    std::array<char, 16> pid{};
    std::to_chars(pid.begin(), pid.end() - 1, rank);
    std::array<char, 20> job{};
    std::to_chars(job.begin(), job.end() - 1, job_key, 16);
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
}

void start_reporter(const trace::Header& rank, bool has_ended) {
  start_reporter(static_cast<pid_t>(rank.pid), trace::key_of_job(rank), has_ended);
}

}  // namespace whyhang::interpose
