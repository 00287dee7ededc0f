#include "attach/os/procfs.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>
#include <filesystem>
#include <iterator>
#include <sstream>
#include "trace/private_files.h"

namespace whyhang::attach {
namespace {

std::uint64_t time_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return (static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000) + time.tv_nsec;
}

std::uint64_t ticks_to_ns(std::uint64_t ticks) { return ticks * (1'000'000'000 / sysconf(_SC_CLK_TCK)); }

// "0100007F:733C": words in the machine's byte order, and the port.
std::pair<std::string, std::uint16_t> parse_socket_address(const std::string& text) {
  constexpr std::size_t kDigitsOfAWord = 8;
  const std::size_t colon = std::min(text.find(':'), text.size());
  std::array<std::uint32_t, 4> words{};
  for (std::size_t index = 0; index < std::min(words.size(), colon / kDigitsOfAWord); ++index)
    words[index] = std::strtoul(text.substr(index * kDigitsOfAWord, kDigitsOfAWord).c_str(), nullptr, 16);
  std::array<char, INET6_ADDRSTRLEN> host{};
  inet_ntop(colon == kDigitsOfAWord ? AF_INET : AF_INET6, words.data(), host.data(), host.size());
  return {host.data(), std::strtoul(&text[std::min(colon + 1, text.size())], nullptr, 16)};
}

}  // namespace

std::uint64_t boot_time_ns() { return time_on(CLOCK_BOOTTIME); }
std::uint64_t unix_time_ns() { return time_on(CLOCK_REALTIME); }

std::string path_in_proc(Pid process, std::string_view name) { return fmt::format("/proc/{}/{}", process, name); }

std::string read_whole_file(const std::string& path) {
  const auto file = trace::Descriptor::open(path.c_str(), O_RDONLY);
  std::string text;
  std::array<char, 16384> buffer;
  for (ssize_t got = 0; (got = read(file.get(), buffer.data(), buffer.size())) > 0;) text.append(buffer.data(), got);
  return text;
}

std::string read_link(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::read_symlink(path, ignored);
}

std::vector<Pid> list_numbers_in(const std::string& folder) {
  std::vector<Pid> numbers;
  trace::for_each_name(trace::Descriptor::open(folder.c_str(), O_RDONLY | O_DIRECTORY), [&](const char* name) {
    if (std::isdigit(static_cast<unsigned char>(name[0])) != 0) numbers.push_back(std::strtoul(name, nullptr, 10));
  });
  return numbers;
}

ProcessStatus read_status(Pid process) {
  constexpr int kParent = 4;
  constexpr int kStartTime = 22;
  const std::string status = read_whole_file(path_in_proc(process, "stat"));
  const std::size_t name_end = status.rfind(") ");
  if (name_end == std::string::npos) return {};
  // Rounded up, since a script may be saved just before it is started.
  return {static_cast<Pid>(inspect::sum_of_fields(status, kParent, kParent)), status[name_end + 2],
          ticks_to_ns(inspect::sum_of_fields(status, kStartTime, kStartTime) + 1)};
}

ProcessTable::ProcessTable() {
  for (const Pid process : list_numbers_in("/proc")) {
    const ProcessStatus status = read_status(process);
    if (status.has_ended()) continue;
    processes_[process] = status;
    children_.emplace(status.parent, process);
  }
}

std::vector<Pid> ProcessTable::descendants_of(Pid process) const {
  std::vector<Pid> family{process};
  for (std::size_t next = 0; next < family.size() && family.size() <= processes_.size(); ++next) {
    for (auto [child, last] = children_.equal_range(family[next]); child != last; ++child)
      family.push_back(child->second);
  }
  return {family.begin() + 1, family.end()};
}

std::string name_of_process(Pid process) {
  const std::string line = read_whole_file(path_in_proc(process, "comm"));
  return line.substr(0, line.find('\n'));
}

std::uint32_t user_of(Pid process) {
  const auto users = inspect::numbers_after("\nUid:", read_whole_file(path_in_proc(process, "status")));
  return users.empty() ? ~0U : users.front();
}

Environment read_environment(Pid process) {
  Environment environment;
  std::istringstream text(read_whole_file(path_in_proc(process, "environ")));
  for (std::string entry; std::getline(text, entry, '\0');) {
    if (const std::size_t sign = entry.find('='); sign != std::string::npos)
      environment.try_emplace(entry.substr(0, sign), entry.substr(sign + 1));
  }
  return environment;
}

std::map<Pid, Pid> list_threads(Pid process) {
  const bool has_own_ids = !shares_namespace(process, "pid");
  std::map<Pid, Pid> threads;
  for (const Pid thread : list_numbers_in(path_in_proc(process, "task"))) {
    const std::string status = has_own_ids ? read_whole_file(path_in_proc(thread, "status")) : "";
    const std::size_t line_end = status.find("\nNSpgid:");  // the innermost id ends the line before
    const bool is_known = line_end != std::string::npos;
    threads[is_known ? std::strtoul(&status[status.rfind('\t', line_end) + 1], nullptr, 10) : thread] = thread;
  }
  return threads;
}

bool shares_namespace(Pid process, std::string_view kind) {
  return read_link(fmt::format("/proc/{}/ns/{}", process, kind)) == read_link(fmt::format("/proc/self/ns/{}", kind));
}

std::vector<TcpSocket> list_tcp_sockets(Pid process) {
  constexpr std::size_t kInodeColumn = 9;
  std::vector<TcpSocket> sockets;
  std::istringstream table(read_whole_file(path_in_proc(process, "net/tcp")) +
                           read_whole_file(path_in_proc(process, "net/tcp6")));
  for (std::string line; std::getline(table, line);) {
    std::istringstream row(line);
    const std::vector<std::string> columns(std::istream_iterator<std::string>(row), {});
    if (columns.size() <= kInodeColumn || !columns.front().ends_with(':')) continue;
    TcpSocket& socket = sockets.emplace_back(TcpSocket{fmt::format("socket:[{}]", columns[kInodeColumn])});
    std::tie(socket.local_host, socket.local_port) = parse_socket_address(columns[1]);
    std::tie(socket.peer_host, socket.peer_port) = parse_socket_address(columns[2]);
  }
  return sockets;
}

// The mode of a descriptor's link tells how it was opened.
bool has_open(Pid process, const std::string& target, bool for_reading) {
  return std::ranges::any_of(list_numbers_in(path_in_proc(process, "fd")), [&](Pid descriptor) {
    const std::string link = fmt::format("/proc/{}/fd/{}", process, descriptor);
    struct stat status{};
    return read_link(link) == target && lstat(link.c_str(), &status) == 0 &&
           (status.st_mode & static_cast<mode_t>(for_reading ? S_IRUSR : S_IWUSR)) != 0;
  });
}

std::string OtherProcess::read_about(Pid task, bool is_thread, std::string_view name) const {
  return read_whole_file(is_thread ? fmt::format("{}/task/{}/{}", folder(), task, name) : path_in_proc(task, name));
}

inspect::SystemWait OtherProcess::wait_of(Pid thread) const {
  return inspect::describe_system_call(read_about(thread, true, "syscall"), this);
}

bool OtherProcess::is_pipe(const std::string& link) const {
  struct statx status{};
  return statx(AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE, &status) == 0 && S_ISFIFO(status.stx_mode);
}

std::string OtherProcess::name_peer_of(int /*socket*/, const std::string& target) const {
  const std::vector<TcpSocket> sockets = list_tcp_sockets(process_);
  const auto found = std::ranges::find(sockets, target, &TcpSocket::link);
  return found == sockets.end() || found->peer_port == 0
             ? ""
             : fmt::format("{} port {}", found->peer_host, found->peer_port);
}

std::string OtherProcess::name_of_thread(Pid thread) const { return name_of_process(thread); }

// Ticks are too coarse to show that a thread has woken, and not every kernel has `schedstat`.
std::uint64_t OtherProcess::processor_ns(Pid task, bool is_thread) const {
  constexpr int kUserTime = 14;
  constexpr int kSystemTime = 15;
  constexpr int kChildrensSystemTime = 17;
  const std::string exact = is_thread ? read_about(task, true, "schedstat") : "";
  if (!exact.empty()) return std::strtoull(exact.c_str(), nullptr, 10);
  const auto switches = inspect::numbers_after("\nvoluntary_ctxt_switches:", read_about(task, is_thread, "status"));
  return (switches.empty() ? 0 : switches.front()) +
         ticks_to_ns(inspect::sum_of_fields(read_about(task, is_thread, "stat"), kUserTime,
                                            is_thread ? kSystemTime : kChildrensSystemTime));
}

std::uint64_t OtherProcess::bytes_moved(Pid task, bool is_thread) const {
  return inspect::bytes_moved_in(read_about(task, is_thread, "io"));
}

// Only the owner of a socket can ask for its traffic. So whatever wakes a thread that waits on one is taken for data.
bool OtherProcess::has_traffic(const inspect::SystemWait& wait, std::uint64_t /*within_ns*/) const {
  return wait.resource == trace::Resource::socket || wait.descriptors.size() > 1;
}

}  // namespace whyhang::attach
