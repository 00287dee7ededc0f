#include "interpose/core/own_threads.h"

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <stdexcept>
#include <string>

#include "interpose/core/fork_local.h"
#include "trace/atomic.h"

namespace whyhang::interpose {
namespace {

struct Task {
  void* (*work)(void*);
  void* argument;
};

struct OwnThreads {
  std::array<Task, 16> tasks;
  std::uint32_t started;
  std::uint32_t running;
};
ForkLocal<OwnThreads> own_threads;

void* run_counted(void* argument) {
  const Task& task = *static_cast<Task*>(argument);
  trace::fetch_add(own_threads->running, 1);
  task.work(task.argument);
  trace::fetch_add(own_threads->running, -1U);
  return nullptr;
}

}  // namespace

pthread_t start_joinable_thread(const char* name, void* (*work)(void*), void* argument) {
  pthread_t thread{};
  int error = EAGAIN;
  if (const std::uint32_t number = trace::fetch_add(own_threads->started, 1); number < own_threads->tasks.size()) {
    own_threads->tasks[number] = {work, argument};
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);  // blocked, a fault in the trace would end the process whatever its handler
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    error = pthread_create(&thread, nullptr, run_counted, &own_threads->tasks[number]);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }
  if (error != 0) throw std::runtime_error(std::string("cannot start a thread (") + std::strerror(error) + ")");
  pthread_setname_np(thread, name);
  return thread;
}

void start_thread(const char* name, void* (*work)(void*), void* argument) {
  pthread_detach(start_joinable_thread(name, work, argument));
}

std::uint32_t count_own_threads() { return trace::load(own_threads->running); }

}  // namespace whyhang::interpose
