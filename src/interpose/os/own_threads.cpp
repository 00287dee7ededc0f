#include "interpose/os/own_threads.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <stdexcept>
#include <string>

#include "interpose/os/fork_local.h"
#include "interpose/os/latch.h"
#include "trace/atomic.h"

namespace whyhang::interpose {
namespace {

struct Task {
  void* (*work)(void*);
  void* argument;
  Latch is_taken;
};

ForkLocal<std::uint32_t> running_threads;

void* run_counted(void* argument) {
  const Task task{static_cast<Task*>(argument)->work, static_cast<Task*>(argument)->argument};
  trace::fetch_add(*running_threads, 1);
  static_cast<Task*>(argument)->is_taken.open();
  task.work(task.argument);
  trace::fetch_add(*running_threads, -1U);
  return nullptr;
}

}  // namespace

pthread_t start_joinable_thread(const char* name, void* (*work)(void*), void* argument) {
  pthread_t thread{};
  Task task{work, argument, {}};
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGBUS);  // blocked, a fault in the trace would end the process whatever its handler
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  const int error = pthread_create(&thread, nullptr, run_counted, &task);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error != 0) throw std::runtime_error(std::string("cannot start a thread (") + std::strerror(error) + ")");
  pthread_setname_np(thread, name);
  task.is_taken.wait();
  return thread;
}

void start_thread(const char* name, void* (*work)(void*), void* argument) {
  pthread_detach(start_joinable_thread(name, work, argument));
}

std::uint32_t count_own_threads() { return trace::load(*running_threads); }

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
