#include "inspect/system_calls.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <numeric>
#include <utility>

namespace whyhang::inspect {
namespace {

using trace::Resource;
using Arguments = std::array<unsigned long, 6>;

constexpr std::size_t kMaxDescriptors = 256;

std::string target_of(const std::string& link) {
  std::array<char, 256> buffer{};
  return {buffer.data(),
          static_cast<std::size_t>(std::max<ssize_t>(readlink(link.c_str(), buffer.data(), buffer.size()), 0))};
}

void describe_descriptor(const ProcessView& process, int descriptor, SystemWait& wait) {
  const std::string link = process.folder() + "/fd/" + std::to_string(descriptor);
  wait.name = target_of(link);
  if (wait.name.starts_with("socket:")) {
    wait.resource = Resource::socket;
    wait.name = process.name_peer_of(descriptor, wait.name);
  } else if (wait.name.starts_with("/dev/pts/") || wait.name.starts_with("/dev/tty")) {
    wait.resource = Resource::terminal;
  } else if (wait.name.starts_with("pipe:") || process.is_pipe(link)) {
    const bool writes = wait.system_call == SYS_write + 1 || wait.system_call == SYS_writev + 1;
    wait.resource = writes ? Resource::full_pipe : Resource::empty_pipe;
  } else if (wait.name.starts_with('/')) {
    wait.resource = Resource::file;
  }
}

// Each lock has a line, "1: FLOCK ADVISORY WRITE 4112 ...", and after it one with "->" for each process that waits.
std::uint32_t find_lock_holder(const ProcessView& process) {
  const std::string locks = process.read_file("/proc/locks");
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
    if (std::cmp_equal(waiter, process.id())) return std::max(holder, 0);
  }
  return 0;
}

std::vector<int> descriptors_of_poll(const ProcessView& process, const Arguments& arguments) {
  std::vector<pollfd> polled(std::min(arguments[1], kMaxDescriptors));
  process.copy(polled.data(), arguments[0], polled.size() * sizeof(pollfd));
  std::vector<int> descriptors(polled.size());
  std::ranges::transform(polled, descriptors.begin(), &pollfd::fd);
  return descriptors;
}

std::vector<int> descriptors_of_epoll(const ProcessView& process, const Arguments& arguments) {
  const std::vector<std::uint64_t> listed =
      numbers_after("tfd:", process.read_file(process.folder() + "/fdinfo/" + std::to_string(arguments[0])));
  return {listed.begin(), listed.end()};
}

std::vector<int> descriptors_of_select(const ProcessView& process, const Arguments& arguments) {
  fd_set set{};
  process.copy(&set, arguments[1], sizeof set);
  std::vector<int> descriptors;
  for (int number = 0; std::cmp_less(number, std::min<unsigned long>(arguments[0], FD_SETSIZE)); ++number) {
    if (FD_ISSET(number, &set)) descriptors.push_back(number);
  }
  return descriptors;
}

void describe_call(const ProcessView& process, long number, const Arguments& arguments, SystemWait& wait) {
  const auto first = static_cast<int>(arguments[0]);
  const auto polls = [&](std::vector<int> descriptors) {
    wait.blocking = descriptors.empty() ? Blocking::for_a_time : Blocking::on_descriptors;
    wait.descriptors = std::move(descriptors);
  };
  wait.blocking = Blocking::without_timeout;
  switch (number) {
#ifdef SYS_poll
    case SYS_poll: polls(descriptors_of_poll(process, arguments)); break;
    case SYS_select: polls(descriptors_of_select(process, arguments)); break;
    case SYS_epoll_wait: polls(descriptors_of_epoll(process, arguments)); break;
#endif
    case SYS_ppoll: polls(descriptors_of_poll(process, arguments)); break;
    case SYS_pselect6: polls(descriptors_of_select(process, arguments)); break;
    case SYS_epoll_pwait: polls(descriptors_of_epoll(process, arguments)); break;
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_restart_syscall: wait.blocking = Blocking::for_a_time; break;
    case SYS_futex:
      wait.futex = arguments[0];
      wait.blocking = arguments[3] == 0 ? Blocking::without_timeout : Blocking::for_a_time;
      break;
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
  if (wait.descriptors.size() == 1) describe_descriptor(process, wait.descriptors.front(), wait);
  if (number == SYS_flock || (number == SYS_fcntl && arguments[1] == F_SETLKW)) {
    describe_descriptor(process, first, wait);
    wait.resource = Resource::file_lock;
    wait.holder = find_lock_holder(process);
  }
}

}  // namespace

SystemWait describe_system_call(const std::string& text, const ProcessView* process) {
  char* rest = nullptr;
  const long number = std::strtol(text.c_str(), &rest, 10);
  if (rest == text.c_str() || number < 0) return {};
  Arguments arguments{};
  for (unsigned long& argument : arguments) argument = std::strtoul(rest, &rest, 0);
  SystemWait wait{static_cast<std::uint32_t>(number) + 1};
  wait.stack_pointer = std::strtoul(rest, &rest, 0);
  wait.instruction = std::strtoul(rest, &rest, 0);
  if (process != nullptr) describe_call(*process, number, arguments, wait);
  return wait;
}

std::vector<std::uint64_t> numbers_after(std::string_view label, const std::string& text) {
  std::vector<std::uint64_t> numbers;
  for (std::size_t place = 0; (place = text.find(label, place)) != std::string::npos;)
    numbers.push_back(std::strtoull(&text[place += label.size()], nullptr, 10));
  return numbers;
}

// The first two count only when a call returns, and the others only for storage.
std::uint64_t bytes_moved_in(const std::string& counters) {
  std::uint64_t sum = 0;
  for (const std::string_view label : {"char:", "\nread_bytes:", "\nwrite_bytes:"}) {
    const std::vector<std::uint64_t> numbers = numbers_after(label, counters);
    sum = std::accumulate(numbers.begin(), numbers.end(), sum);
  }
  return sum;
}

std::uint64_t sum_of_fields(const std::string& status, int first, int last) {
  std::uint64_t sum = 0;
  std::size_t place = status.rfind(')');  // the name before it may hold anything
  for (int field = 3; field <= last && (place = status.find(' ', place)) != std::string::npos; ++field) {
    ++place;
    if (field >= first) sum += std::strtoull(&status[place], nullptr, 10);
  }
  return sum;
}

}  // namespace whyhang::inspect
