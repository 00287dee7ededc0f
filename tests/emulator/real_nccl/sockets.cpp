// What NCCL does with its sockets. It spins while it waits, which with more ranks than cores starves the peer that it
// waits for, so each turn sleeps.

#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

#include "real_nccl/switches.h"

namespace {

constexpr useconds_t kTurnUs = 100;

}  // namespace

int sched_yield() noexcept { return usleep(kTurnUs); }

ssize_t send(int socket, const void* buffer, size_t bytes, int flags) {
  if (emulator::switches::kSendsVanish.is_on()) return static_cast<ssize_t>(bytes);
  return sendto(socket, buffer, bytes, flags, nullptr, 0);
}

ssize_t recv(int socket, void* buffer, size_t bytes, int flags) {
  const ssize_t received = recvfrom(socket, buffer, bytes, flags, nullptr, nullptr);
  if (received < 0 && errno == EAGAIN) {
    usleep(kTurnUs);
    errno = EAGAIN;
  }
  return received;
}
