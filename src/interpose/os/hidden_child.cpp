#include "interpose/os/own_threads.h"

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace whyhang::interpose {

void run_in_hidden_child(int (*work)(void*), void* argument) {
  void* stack =
      mmap(nullptr, kHiddenChildStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) return;
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t child =
      clone(work, static_cast<std::byte*>(stack) + kHiddenChildStackBytes, CLONE_VM | CLONE_VFORK, argument);
  if (child > 0) syscall(SYS_wait4, child, nullptr, __WCLONE, nullptr);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  munmap(stack, kHiddenChildStackBytes);
}

}  // namespace whyhang::interpose
