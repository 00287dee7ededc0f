#include "interpose/watchdog/system_waits.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <string>
#include <utility>

#include "interpose/os/clock.h"
#include "interpose/os/file_thread.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/procfs.h"
#include "interpose/python/other_threads.h"

namespace whyhang::interpose {
namespace {

using trace::Resource;
using Arguments = std::array<unsigned long, 6>;

constexpr std::size_t kMaxDescriptors = 256;
constexpr std::size_t kLargestList = 1 << 18;

struct OtherEnd {
  std::uint64_t key;
  std::uint64_t found_ns;
  std::uint32_t process;
};
ForkLocal<std::array<OtherEnd, 16>> other_ends;

std::string target_of(const std::string& link) {
  std::array<char, 256> buffer{};
  return {buffer.data(),
          static_cast<std::size_t>(std::max<ssize_t>(readlink(link.c_str(), buffer.data(), buffer.size()), 0))};
}

// A plain stat could block on a file server that is down.
bool is_pipe(const std::string& link) {
  struct statx status{};
  on_file_thread([&] { syscall(SYS_statx, AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE, &status); });
  return S_ISFIFO(status.stx_mode);
}

std::string name_peer_of(int socket) {
  sockaddr_in6 address{};
  socklen_t size = sizeof address;
  std::array<char, INET6_ADDRSTRLEN> host{};
  if (syscall(SYS_getpeername, socket, &address, &size) != 0) return {};
  const void* number = &address.sin6_addr;
  if (address.sin6_family == AF_INET) number = &reinterpret_cast<sockaddr_in*>(&address)->sin_addr;
  if (inet_ntop(address.sin6_family, number, host.data(), host.size()) == nullptr) return {};
  return host.data() + (" port " + std::to_string(ntohs(address.sin6_port)));
}

void describe_descriptor(int descriptor, SystemWait& wait) {
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  wait.name = target_of(link);
  if (wait.name.starts_with("socket:")) {
    wait.resource = Resource::socket;
    wait.name = name_peer_of(descriptor);
  } else if (wait.name.starts_with("/dev/pts/") || wait.name.starts_with("/dev/tty")) {
    wait.resource = Resource::terminal;
  } else if (wait.name.starts_with("pipe:") || is_pipe(link)) {
    const bool writes = wait.system_call == SYS_write + 1 || wait.system_call == SYS_writev + 1;
    wait.resource = writes ? Resource::full_pipe : Resource::empty_pipe;
  } else if (wait.name.starts_with('/')) {
    wait.resource = Resource::file;
  }
}

// Each lock has a line, "1: FLOCK ADVISORY WRITE 4112 ...", and after it one with "->" for each process that waits.
std::uint32_t find_lock_holder() {
  const std::string locks = read_from_proc("/proc/locks", kLargestList);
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

std::vector<int> descriptors_of_poll(const Arguments& arguments) {
  std::vector<pollfd> polled(std::min(arguments[1], kMaxDescriptors));
  GuardedMemory::copy(polled.data(), reinterpret_cast<const char*>(arguments[0]), polled.size() * sizeof(pollfd));
  std::vector<int> descriptors(polled.size());
  std::ranges::transform(polled, descriptors.begin(), &pollfd::fd);
  return descriptors;
}

std::vector<int> descriptors_of_epoll(const Arguments& arguments) {
  const std::vector<std::uint64_t> listed =
      numbers_after("tfd:", read_from_proc("/proc/self/fdinfo/" + std::to_string(arguments[0]), kLargestList));
  return {listed.begin(), listed.end()};
}

std::vector<int> descriptors_of_select(const Arguments& arguments) {
  fd_set set{};
  GuardedMemory::copy(&set, reinterpret_cast<const char*>(arguments[1]), sizeof set);
  std::vector<int> descriptors;
  for (int number = 0; std::cmp_less(number, std::min<unsigned long>(arguments[0], FD_SETSIZE)); ++number) {
    if (FD_ISSET(number, &set)) descriptors.push_back(number);
  }
  return descriptors;
}

void describe_call(long number, const Arguments& arguments, SystemWait& wait) {
  const auto first = static_cast<int>(arguments[0]);
  const auto polls = [&](std::vector<int> descriptors) {
    wait.blocking = descriptors.empty() ? Blocking::for_a_time : Blocking::on_descriptors;
    wait.descriptors = std::move(descriptors);
  };
  wait.blocking = Blocking::without_timeout;
  switch (number) {
#ifdef SYS_poll
    case SYS_poll: polls(descriptors_of_poll(arguments)); break;
    case SYS_select: polls(descriptors_of_select(arguments)); break;
    case SYS_epoll_wait: polls(descriptors_of_epoll(arguments)); break;
#endif
    case SYS_ppoll: polls(descriptors_of_poll(arguments)); break;
    case SYS_pselect6: polls(descriptors_of_select(arguments)); break;
    case SYS_epoll_pwait: polls(descriptors_of_epoll(arguments)); break;
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_restart_syscall: wait.blocking = Blocking::for_a_time; break;
    case SYS_futex: wait.blocking = arguments[3] == 0 ? Blocking::without_timeout : Blocking::for_a_time; break;
    case SYS_read:
    case SYS_readv:
    case SYS_pread64:
    case SYS_write:
    case SYS_writev:
    case SYS_pwrite64:
    case SYS_fsync:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_sendto:
    case SYS_sendmsg: wait.descriptors = {first}; break;
    case SYS_wait4:
      wait.resource = Resource::child;
      wait.holder = std::max(first, 0);
      break;
    default: break;
  }
  if (wait.descriptors.size() == 1) describe_descriptor(wait.descriptors.front(), wait);
  if (number == SYS_flock || (number == SYS_fcntl && arguments[1] == F_SETLKW)) {
    describe_descriptor(first, wait);
    wait.resource = Resource::file_lock;
    wait.holder = find_lock_holder();
  }
}

}  // namespace

SystemWait find_system_wait(std::uint32_t process, std::uint32_t thread) {
  const std::string text = read_from_proc(path_in_proc(process, "task/" + std::to_string(thread) + "/syscall"));
  char* rest = nullptr;
  const long number = std::strtol(text.c_str(), &rest, 10);
  if (rest == text.c_str() || number < 0) return {};
  Arguments arguments{};
  for (unsigned long& argument : arguments) argument = std::strtoul(rest, &rest, 0);
  SystemWait wait{static_cast<std::uint32_t>(number) + 1};
  if (std::cmp_equal(process, getpid())) describe_call(number, arguments, wait);
  return wait;
}

void find_other_end(SystemWait& wait) {
  constexpr std::uint64_t kRememberedNs = 60 * kSecondNs;
  const bool is_full = wait.resource == Resource::full_pipe;
  if (!is_full && wait.resource != Resource::empty_pipe) return;
  const std::uint64_t key = trace::Hash().add(wait.name).add(is_full ? 1 : 0).value();
  OtherEnd& known = (*other_ends)[key % other_ends->size()];
  if (known.key != key || now_ns() - known.found_ns > kRememberedNs)
    known = {key, now_ns(), find_opener_of(wait.name, is_full)};
  wait.holder = known.process;
}

bool has_traffic(const SystemWait& wait, std::uint64_t within_ns) {
  return std::ranges::any_of(wait.descriptors, [&](int descriptor) {
    tcp_info info{};
    socklen_t size = sizeof info;
    return syscall(SYS_getsockopt, descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
           info.tcpi_state == TCP_ESTABLISHED &&
           std::min(info.tcpi_last_data_recv, info.tcpi_last_data_sent) < within_ns / 1'000'000;
  });
}

}  // namespace whyhang::interpose
