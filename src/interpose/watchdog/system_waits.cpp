#include "interpose/watchdog/system_waits.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <string>

#include "interpose/os/file_thread.h"

namespace whyhang::interpose {
namespace {

// By its link, since fstat can block on a file server that is down.
trace::FileKind kind_of_descriptor(unsigned long descriptor) {
  std::array<char, 16> buffer{};
  const ssize_t length =
      readlink(("/proc/self/fd/" + std::to_string(descriptor)).c_str(), buffer.data(), buffer.size());
  const std::string_view target(buffer.data(), std::max<ssize_t>(length, 0));
  if (target.starts_with("pipe:")) return trace::FileKind::pipe;
  if (target.starts_with("socket:")) return trace::FileKind::socket;
  return target.starts_with("/dev/pts/") || target.starts_with("/dev/tty") ? trace::FileKind::terminal
                                                                           : trace::FileKind::unknown;
}

// Each lock has a line, "1: FLOCK ADVISORY WRITE 4112 ...", and after it one with "->" for each process that waits.
std::uint32_t find_lock_holder() {
  constexpr std::size_t kMaxBytesRead = 1 << 18;
  std::string locks;
  std::array<char, 4096> page{};  // a read gives no more
  for (std::size_t got = 1; got > 0 && locks.size() < kMaxBytesRead; locks.append(page.data(), got))
    got = read_on_file_thread("/proc/locks", page, static_cast<off_t>(locks.size())).size();
  int holder = 0;
  for (std::string_view rest = locks; !rest.empty();) {
    const std::string line(rest.substr(0, rest.find('\n')));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    int waiter = 0;
    // NOLINTBEGIN(cert-err34-c,bugprone-unchecked-string-to-number-conversion): the kernel writes these numbers
    if (std::sscanf(line.c_str(), "%*d: -> %*s %*s %*s %d", &waiter) != 1 &&
        std::sscanf(line.c_str(), "%*d: %*s %*s %*s %d", &holder) != 1)
      holder = 0;
    // NOLINTEND(cert-err34-c,bugprone-unchecked-string-to-number-conversion)
    if (waiter == getpid()) return std::max(holder, 0);
  }
  return 0;
}

}  // namespace

SystemWait find_system_wait(std::uint32_t thread) {
  std::array<char, 64> buffer{};
  const std::string text(
      read_on_file_thread(("/proc/self/task/" + std::to_string(thread) + "/syscall").c_str(), buffer));
  char* rest = nullptr;
  const long number = std::strtol(text.c_str(), &rest, 10);
  if (rest == text.c_str() || number < 0) return {};
  const unsigned long first_argument = std::strtoul(rest, &rest, 0);
  SystemWait wait{static_cast<std::uint32_t>(number) + 1};
  if (std::ranges::count(std::array<long, 6>{SYS_read, SYS_readv, SYS_write, SYS_writev, SYS_recvfrom, SYS_sendto},
                         number) != 0)
    wait.file = kind_of_descriptor(first_argument);
  if (number == SYS_flock || (number == SYS_fcntl && std::strtoul(rest, nullptr, 0) == F_SETLKW))
    wait.lock_holder = find_lock_holder();
  return wait;
}

}  // namespace whyhang::interpose
