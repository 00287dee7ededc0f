#include "interpose/os/standard_error.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "interpose/os/fork_local.h"
#include "interpose/os/unnoticed.h"
#include "trace/atomic.h"
#include "trace/printable.h"

namespace whyhang::interpose {
namespace {

struct OpenFile {
  dev_t device;
  ino_t inode;
  unsigned access;

  bool operator==(const OpenFile&) const = default;
};

struct Remembered {
  OpenFile file;
  bool is_known;
};
ForkLocal<Remembered> remembered;

OpenFile file_behind(int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) return {};
  return {status.st_dev, status.st_ino, static_cast<unsigned>(fcntl(descriptor, F_GETFL)) & O_ACCMODE};
}

// As after dup2, with which a job redirects its messages on purpose.
bool has_another_number(const OpenFile& file) {
  constexpr int kDescriptorsSearched = 1024;
  for (int descriptor = 0; descriptor < kDescriptorsSearched; ++descriptor) {
    if (descriptor != STDERR_FILENO && file_behind(descriptor) == file) return true;
  }
  return false;
}

// A pipe without a reader, or a file at its size limit, answers with a signal that would end the job.
void write_without_signals(std::string_view text) {
  sigset_t signals;
  sigset_t before;
  sigset_t pending;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  sigpending(&pending);
  if (write(STDERR_FILENO, text.data(), text.size()) < 0 && (errno == EPIPE || errno == EFBIG)) {
    const int caused = errno == EPIPE ? SIGPIPE : SIGXFSZ;
    sigemptyset(&signals);
    sigaddset(&signals, caused);
    const timespec at_once{};
    if (sigismember(&pending, caused) == 0) sigtimedwait(&signals, nullptr, &at_once);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace

void remember_standard_error() {
  remembered->file = file_behind(STDERR_FILENO);
  trace::store(remembered->is_known, true);
}

// A descriptor that is inherited or redirected never closes on exec, and all that Python opens do.
bool has_standard_error() {
  if (fcntl(STDERR_FILENO, F_GETFD) != 0) return false;
  if (!trace::load(remembered->is_known)) return true;
  const OpenFile file = file_behind(STDERR_FILENO);
  return file == remembered->file || isatty(STDERR_FILENO) != 0 || has_another_number(file);
}

void say(std::string_view line) {
  const Unnoticed unnoticed;
  if (has_standard_error()) write_without_signals("whyhang: " + trace::printable(line) + "\n");
}

}  // namespace whyhang::interpose
