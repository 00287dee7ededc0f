#include "nccl/fixed_id.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <thread>

#include "core/host_wait.h"
#include "core/switches.h"

namespace emulator::nccl {
namespace {

constexpr std::string_view kPrefix = "emulated-nccl:";
constexpr int kRetryMilliseconds = 5;

class Socket {
 public:
  explicit Socket(int opened = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)) : descriptor(opened) {}
  ~Socket() { close(descriptor); }
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;

  const int descriptor;
};

std::optional<ncclUniqueId> serve(const sockaddr* address, const Communicator& communicator) {
  const Socket listener;
  ncclUniqueId id;
  if (bind(listener.descriptor, address, sizeof(sockaddr_un)) != 0 || listen(listener.descriptor, SOMAXCONN) != 0 ||
      !Segment::create(id)) {
    return std::nullopt;
  }
  for (int served = 1; served < communicator.size() && !communicator.is_aborted();) {
    pollfd waiting{listener.descriptor, POLLIN, 0};
    if (poll(&waiting, 1, kRetryMilliseconds) <= 0) continue;
    const Socket peer(accept4(listener.descriptor, nullptr, nullptr, SOCK_CLOEXEC));
    if (send(peer.descriptor, &id, sizeof id, MSG_NOSIGNAL) == sizeof id) ++served;
  }
  return id;
}

std::optional<ncclUniqueId> fetch(const sockaddr* address, const Communicator& communicator) {
  while (!communicator.is_aborted()) {
    const Socket root;
    ncclUniqueId id;
    if (connect(root.descriptor, address, sizeof(sockaddr_un)) == 0 &&
        TEMP_FAILURE_RETRY(recv(root.descriptor, &id, sizeof id, 0)) == sizeof id) {
      return id;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(kRetryMilliseconds));
  }
  return std::nullopt;
}

}  // namespace

std::optional<ncclUniqueId> fixed_id() {
  const std::string_view place = switches::kNcclCommId.text();
  if (place.empty()) return std::nullopt;
  ncclUniqueId id{};
  std::string(kPrefix).append(place).copy(id.internal, sizeof id.internal);
  return id;
}

bool is_fixed(const ncclUniqueId& id) { return std::string_view(id.internal, kPrefix.size()) == kPrefix; }

std::optional<ncclUniqueId> meet_at(const ncclUniqueId& fixed, const Communicator& communicator) {
  sockaddr_un name{.sun_family = AF_UNIX};
  std::copy_n(fixed.internal, sizeof name.sun_path - 1, &name.sun_path[1]);
  const auto* address = reinterpret_cast<const sockaddr*>(&name);
  HostWait waiting;
  return communicator.rank() == 0 ? serve(address, communicator) : fetch(address, communicator);
}

}  // namespace emulator::nccl
