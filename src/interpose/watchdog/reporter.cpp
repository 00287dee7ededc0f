#include "interpose/watchdog/reporter.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <csignal>
#include <string_view>

#include "interpose/os/file_thread.h"
#include "interpose/os/own_threads.h"
#include "interpose/os/standard_error.h"
#include "interpose/os/starting_directory.h"
#include "interpose/os/unnoticed.h"
#include "interpose/recorder/file_server.h"
#include "trace/settings.h"
#include "trace/termination.h"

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

using Arguments = std::array<const char*, 7>;

// A socket that the reporter held would keep the peers from learning that this rank has died.
int become_reporter(void* argument) {
  const auto& arguments = *static_cast<Arguments*>(argument);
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
  alignas(std::max_align_t) std::array<std::byte, kHiddenChildStackBytes / 2> stack;
  clone(become_reporter, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK | SIGCHLD, argument);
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

// The job must not get a child that it did not ask for, so the reporter is started by a go-between.
void start_reporter(pid_t rank, std::uint64_t job_key, bool has_ended) {
  const Unnoticed unnoticed;
  if (!reporter.is_wanted || reporter.program[0] == '\0' || adopts_orphans() || is_trace_folder_overdue()) return;
  std::array<char, 16> pid{};
  std::to_chars(pid.begin(), pid.end() - 1, rank);
  std::array<char, 20> job{};
  std::to_chars(job.begin(), job.end() - 1, job_key, 16);
  Arguments arguments{reporter.program.data(),         "verdict", reporter.directory.data(), pid.data(), job.data(),
                      has_ended ? "ended" : "waiting", nullptr};
  run_in_hidden_child(start_orphan, &arguments);
}

void start_reporter(const trace::Header& rank, bool has_ended) {
  start_reporter(static_cast<pid_t>(rank.pid), trace::key_of_job(rank), has_ended);
}

}  // namespace whyhang::interpose
