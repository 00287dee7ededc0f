#include "interpose/recorder/mapping_guard.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <utility>

#include "interpose/os/fork_local.h"
#include "interpose/os/unnoticed.h"
#include "trace/atomic.h"
#include "trace/format.h"
#include "trace/private_files.h"

namespace whyhang::interpose {
namespace {

struct Mapping {
  char* memory;
  std::size_t bytes;
  const char* path;
  bool is_lost;
  bool is_irreplaceable;
};
ForkLocal<Mapping> mapping;

struct sigaction jobs_action;  // a forked child inherits the handler

// A handler that was installed after ours, such as Python's faulthandler, passes the signal on without its address.
bool concerns_the_mapping(const siginfo_t& signal) {
  if (mapping->memory == nullptr || mapping->is_irreplaceable) return false;
  if (signal.si_code > 0) {
    return reinterpret_cast<std::uintptr_t>(signal.si_addr) - reinterpret_cast<std::uintptr_t>(mapping->memory) <
           mapping->bytes;
  }
  constexpr int kPopulateForWriting = 23;  // since Linux 5.14; before that, only a truncation shows
  const char* last_byte = mapping->memory + mapping->bytes - 1;  // the top of a number, so an empty name
  return (syscall(SYS_faccessat, AT_FDCWD, last_byte, F_OK) != 0 && errno == EFAULT) ||
         (syscall(SYS_madvise, mapping->memory, mapping->bytes, kPopulateForWriting) != 0 && errno == EFAULT);
}

void pass_on(int number, siginfo_t* signal, void* context) {
  const bool comes_again = signal->si_code > 0 && signal->si_code != BUS_MCEERR_AO;
  if (jobs_action.sa_handler == SIG_IGN && !comes_again) return;
  if (jobs_action.sa_handler == SIG_IGN || jobs_action.sa_handler == SIG_DFL) {
    std::signal(number, SIG_DFL);
    if (!comes_again) raise(number);
  } else if ((static_cast<unsigned>(jobs_action.sa_flags) & SA_SIGINFO) != 0) {
    jobs_action.sa_sigaction(number, signal, context);
  } else {
    jobs_action.sa_handler(number);
  }
}

// A trace whose heartbeat just ends would accuse its rank of having stopped. One that cannot be marked is removed.
void mark_as_given_up(const char* path) {
  constexpr trace::ProcessState kGaveUp = trace::ProcessState::gave_up;
  const trace::FilePlace place(path);
  if (!place.open(O_WRONLY).write_at(&kGaveUp, sizeof kGaveUp, offsetof(trace::Header, state))) place.remove();
}

void on_bus_error(int number, siginfo_t* signal, void* context) {
  if (const Unnoticed unnoticed; concerns_the_mapping(*signal)) {
    abandon_mapping();
    mark_as_given_up(mapping->path);
    return;
  }
  pass_on(number, signal, context);
}

}  // namespace

void guard_mapping(void* memory, std::size_t bytes, const char* path) {
  *mapping = {static_cast<char*>(memory), bytes, path};
  static bool is_installed = false;
  if (std::exchange(is_installed, true)) return;
  sigaction(SIGBUS, nullptr, &jobs_action);
  struct sigaction action = jobs_action;
  action.sa_sigaction = on_bus_error;
  action.sa_flags = static_cast<int>(static_cast<unsigned>(action.sa_flags) | SA_SIGINFO);
  sigaction(SIGBUS, &action, nullptr);
}

bool is_mapping_lost() { return trace::load(mapping->is_lost); }

// Other threads fault again and again until the first has done this.
void abandon_mapping() {
  bool was_lost = false;
  if (mapping->memory == nullptr || !trace::compare_exchange(mapping->is_lost, was_lost, true)) return;
  // Not through mmap(), which an allocator may wrap with a lock.
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
  if (syscall(SYS_mmap, mapping->memory, mapping->bytes, PROT_READ | PROT_WRITE, kFlags, -1, 0) == -1) {
    mapping->is_irreplaceable = true;
  } else {
    trace::store(reinterpret_cast<trace::Header*>(mapping->memory)->state, trace::ProcessState::gave_up);
  }
}

}  // namespace whyhang::interpose
