#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "scenario.h"

namespace {

constexpr int kLandmark = 500;  // open only in the job's table
std::atomic<int> closed_by_other_threads = 0;

int open_data(const std::string& name, int flags = 0) {
  return open(name.c_str(), O_RDWR | O_CREAT | O_TRUNC | flags, 0600);
}

long size_of(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 ? status.st_size : -1;
}

// Which is what tells a living rank from a dead one. Only another process can see it.
bool is_trace_unlocked() {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child != 0) return status_of(child) != 0;
  struct flock lock{};
  lock.l_type = F_RDLCK;
  _exit(fcntl(open(own_trace().c_str(), O_RDONLY), F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK ? 1 : 0);
}

void closes_and_reuses_all() {
  ncclComm_t communicator = begin();
  for (int descriptor = 3; descriptor < 1024; ++descriptor) close(descriptor);
  std::vector<int> files(16);
  for (int number = 0; int& file : files) file = open_data("data" + std::to_string(number++));
  all_reduce(communicator);
  rest();
  for (const int file : files) show(("size behind " + std::to_string(file)).c_str(), size_of(file));
  if (argument != "whatever the lock") show("unlocked", is_trace_unlocked());
}

// As a tool does that uploads the job's folder.
void reads_its_trace() {
  begin();
  std::ifstream(own_trace()).get();
  show("unlocked", is_trace_unlocked());
}

long file_threads_in_this_table() {
  long count = 0;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(thread.path() / "comm") >> name;
    if (name.starts_with("whyhang-") && is_symlink(thread.path() / "fd" / std::to_string(kLandmark))) ++count;
  }
  return count;
}

void owns_its_table() {
  dup2(STDOUT_FILENO, kLandmark);
  std::array<int, 2> ends{};
  show("pipe", pipe2(ends.data(), O_NONBLOCK));
  begin();
  show("next descriptor", open_data("data"));
  rest();
  close(ends[1]);
  char byte = 0;
  show("file threads in this table", file_threads_in_this_table());
  show("read after the writer has closed", read(ends[0], &byte, 1));
  show("closed by other threads", closed_by_other_threads);
}

// The library has words to say after this, and so has the reporter.
void reuses_stderr() {
  const bool is_early = argument == "early";
  ncclComm_t communicator = is_early ? nullptr : begin();
  close(STDERR_FILENO);
  show("descriptor", open_data("data", is_early ? O_CLOEXEC : 0));
  if (argument == "and loses its trace") truncate_own_trace();
  all_reduce(is_early ? begin() : communicator);
  std::exit(3);
}

void redirects_stderr() {
  ncclComm_t communicator = begin();
  dup2(open_data("data"), STDERR_FILENO);
  truncate_own_trace();
  all_reduce(communicator);
}

void has_no_standard_streams() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(descriptor);
  ncclComm_t communicator = begin();
  int failed_writes = 0;
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    failed_writes += write(descriptor, "no trace at all", 15) < 0 ? 1 : 0;
  all_reduce(communicator);
  std::exit(failed_writes == 3 ? 0 : 1);
}

void has_a_stderr_that_signals() {
  std::array<int, 2> ends{};
  if (argument == "pipe") {
    show("pipe", pipe(ends.data()));
    close(ends[0]);
  } else {
    ends[1] = open_data("data");
    lseek(ends[1], 100, SEEK_SET);
    const rlimit limit{100, 100};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  dup2(ends[1], STDERR_FILENO);
  begin();
  sigset_t pending;
  sigpending(&pending);
  show("signals pending", sigisemptyset(&pending) == 0);
}

void has_no_descriptor_left() {
  const rlimit limit{32, 32};
  setrlimit(RLIMIT_NOFILE, &limit);
  while (dup(STDOUT_FILENO) >= 0) {
  }
  show("result", all_reduce(begin()));
}

}  // namespace

// As in a library that keeps state by the descriptor's number.
int close(int descriptor) {
  if (gettid() != getpid()) ++closed_by_other_threads;
  return static_cast<int>(syscall(SYS_close, descriptor));
}

const Scenarios kWithDescriptors{{"closes_and_reuses_all", closes_and_reuses_all},
                                 {"reads_its_trace", reads_its_trace},
                                 {"owns_its_table", owns_its_table},
                                 {"reuses_stderr", reuses_stderr},
                                 {"redirects_stderr", redirects_stderr},
                                 {"has_no_standard_streams", has_no_standard_streams},
                                 {"has_a_stderr_that_signals", has_a_stderr_that_signals},
                                 {"has_no_descriptor_left", has_no_descriptor_left}};
