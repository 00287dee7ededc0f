#include "interpose/watchdog/system_waits.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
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

struct OtherEnd {
  std::uint64_t key;
  std::uint64_t found_ns;
  std::uint32_t process;
};
ForkLocal<std::array<OtherEnd, 16>> other_ends;

class OwnProcess : public inspect::ProcessView {
 public:
  std::uint32_t id() const override { return getpid(); }
  std::string folder() const override { return "/proc/self"; }
  void copy(void* to, std::uint64_t from, std::size_t bytes) const override {
    GuardedMemory::copy(to, reinterpret_cast<const char*>(from), bytes);
  }
  std::string read_file(const std::string& path) const override {
    constexpr std::size_t kLargestList = 1 << 18;
    return read_from_proc(path, kLargestList);
  }
  bool is_pipe(const std::string& link) const override;
  std::string name_peer_of(int socket, const std::string& target) const override;
};

// A plain stat could block on a file server that is down.
bool OwnProcess::is_pipe(const std::string& link) const {
  struct statx status{};
  on_file_thread([&] { syscall(SYS_statx, AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE, &status); });
  return S_ISFIFO(status.stx_mode);
}

std::string OwnProcess::name_peer_of(int socket, const std::string& /*target*/) const {
  sockaddr_in6 address{};
  socklen_t size = sizeof address;
  std::array<char, INET6_ADDRSTRLEN> host{};
  if (syscall(SYS_getpeername, socket, &address, &size) != 0) return {};
  const void* number = &address.sin6_addr;
  if (address.sin6_family == AF_INET) number = &reinterpret_cast<sockaddr_in*>(&address)->sin_addr;
  if (inet_ntop(address.sin6_family, number, host.data(), host.size()) == nullptr) return {};
  return host.data() + (" port " + std::to_string(ntohs(address.sin6_port)));
}

}  // namespace

SystemWait find_system_wait(std::uint32_t process, std::uint32_t thread) {
  const std::string text = read_from_proc(path_in_proc(process, "task/" + std::to_string(thread) + "/syscall"));
  const OwnProcess own;
  return inspect::describe_system_call(text, process == own.id() ? &own : nullptr);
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
