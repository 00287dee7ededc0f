#include "interpose/watchdog/native_stack.h"

#include <libunwind.h>
#include <link.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <span>

#include "interpose/os/fork_delay.h"

namespace whyhang::interpose {
namespace {

constexpr unsigned kAnswerPollUs = 10'000;
constexpr int kAnswerPolls = 50;

struct Unwinding {
  std::atomic<pid_t> asked;
  std::atomic<bool> answered;
  std::array<std::uintptr_t, 64> addresses;
  std::size_t count;
} unwinding;

// LLVM's libunwind takes every address for one that a call returns to, and so reads the rules of the byte before it. An
// interrupted instruction that follows a push or a pop needs its own. False in a function's last byte, which has no
// next.
bool aim_at_interrupted(unw_cursor_t& cursor, unw_word_t address) {
  unw_word_t stack_pointer = 0;
  unw_get_reg(&cursor, UNW_REG_SP, &stack_pointer);
  unw_set_reg(&cursor, UNW_REG_IP, address);
  unw_proc_info_t function{};
  if (unw_get_proc_info(&cursor, &function) != 0 || address + 1 >= function.end_ip) return false;
  unw_set_reg(&cursor, UNW_REG_IP, address + 1);
  unw_set_reg(&cursor, UNW_REG_SP, stack_pointer);  // setting the address may move it
  return true;
}

// The frames up to the kernel's signal frame are the handler's own.
void unwind_from(std::uintptr_t interrupted) {
  unw_context_t context;
  unw_cursor_t cursor;
  unw_getcontext(&context);
  unw_init_local(&cursor, &context);
  unwinding.count = 0;
  for (unw_word_t address = 0; unwinding.count < unwinding.addresses.size() && unw_step(&cursor) > 0;) {
    unw_get_reg(&cursor, UNW_REG_IP, &address);
    if (address == interrupted) unwinding.count = 0;
    unwinding.addresses[unwinding.count++] = address == interrupted ? address : address - 1;  // within the call
    if (address == interrupted && !aim_at_interrupted(cursor, address)) return;
  }
}

void answer_with_stack(int, siginfo_t*, void* context) {
  auto own = static_cast<pid_t>(syscall(SYS_gettid));
  if (!unwinding.asked.compare_exchange_strong(own, 0)) return;
  const int error = errno;
  const mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
#if defined(__x86_64__)
  unwind_from(registers.gregs[REG_RIP]);
#else
  unwind_from(registers.pc);
#endif
  unwinding.answered = true;
  errno = error;
}

// The handler stays, since a thread that blocks the signal may take it at any later time.
int claim_signal() {
  for (int signal = SIGRTMAX - 3; signal > SIGRTMIN; --signal) {
    struct sigaction action{};
    if (sigaction(signal, nullptr, &action) != 0) continue;
    if (action.sa_sigaction == answer_with_stack) return signal;
    if (action.sa_handler != SIG_DFL) continue;
    unwind_from(0);  // its first use allocates
    action.sa_sigaction = answer_with_stack;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    if (sigaction(signal, &action, nullptr) == 0) return signal;
  }
  return 0;
}

NativeFrame locate(std::uintptr_t address) {
  NativeFrame frame{"", address};
  const ForkDelay delay;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* argument) {
        NativeFrame& found = *static_cast<NativeFrame*>(argument);
        const std::uint64_t offset = found.address - object->dlpi_addr;
        const bool holds_it =
            std::ranges::any_of(std::span(object->dlpi_phdr, object->dlpi_phnum), [&](const auto& segment) {
              return segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
            });
        if (!holds_it) return 0;
        std::array<char, PATH_MAX> program{};
        const bool is_program =
            *object->dlpi_name == '\0' && readlink("/proc/self/exe", program.data(), PATH_MAX - 1) > 0;
        found = {is_program ? program.data() : object->dlpi_name, offset};
        return 1;
      },
      &frame);
  return frame;
}

}  // namespace

std::vector<NativeFrame> read_native_stack(pid_t thread) {
  static bool is_abandoned = false;  // a handler may still be writing
  const int signal = is_abandoned ? 0 : claim_signal();
  if (signal == 0) return {};
  unwinding.answered = false;
  unwinding.asked = thread;
  syscall(SYS_tgkill, getpid(), thread, signal);
  for (int poll = 0; poll < kAnswerPolls && !unwinding.answered; ++poll) usleep(kAnswerPollUs);
  const bool has_begun = unwinding.asked.exchange(0) == 0;
  if (!unwinding.answered) {
    is_abandoned = has_begun;
    return {};
  }
  std::vector<NativeFrame> frames;
  for (const std::uintptr_t address : std::span(unwinding.addresses).first(unwinding.count))
    frames.push_back(locate(address));
  return frames;
}

}  // namespace whyhang::interpose
