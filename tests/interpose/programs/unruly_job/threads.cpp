#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <stdexcept>
#include <thread>
#include <utility>

#include "scenario.h"

namespace {

void* run_on_thread(const Stunt& work, const pthread_attr_t* attributes = nullptr) {
  pthread_t thread{};
  const auto run = [](void* stunt) -> void* {
    (*static_cast<const Stunt*>(stunt))();
    return nullptr;
  };
  if (pthread_create(&thread, attributes, run, const_cast<Stunt*>(&work)) != 0) std::abort();
  void* result = nullptr;
  pthread_join(thread, &result);
  return result;
}

struct Cleanup {
  ~Cleanup() { std::puts("cleaned up"); }
};

void exits_during_calls() {
  static std::atomic<int> calls = 0;
  std::atexit([] {
    for (const int goal = calls + 100; calls < goal;) usleep(100);  // the others go on through the exit handlers
  });
  for (int thread = 0; thread < 3; ++thread) {
    std::thread([] {
      while (true) all_reduce(begin(), [] { usleep(++calls % 200); });
    }).detach();
  }
  all_reduce(begin(), [] {
    if (argument == "exit") std::exit(0);
    if (argument == "_exit") _exit(0);
    if (argument == "_Exit") std::_Exit(0);
    std::signal(SIGTERM, [](int) { _exit(0); });
    raise(SIGTERM);
  });
}

void ends_its_main_thread_first() {
  std::thread([] {
    ncclComm_t communicator = begin();
    if (argument == "and loses its trace") truncate_own_trace();
    rest();
    show("result", all_reduce(communicator));  // still in the buffer when this thread ends
  }).detach();
  pthread_exit(nullptr);
}

void cancels_a_first_call() {
  const void* result = run_on_thread([] {
    pthread_cancel(pthread_self());
    const bool has_begun = begin() != nullptr;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    show("reached its own cancellation point", has_begun);
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, nullptr);
    pthread_testcancel();
  });
  show("cancelled", result == PTHREAD_CANCELED);
  show("result", all_reduce(begin()));
}

void ends_threads_inside_calls() {
  ncclComm_t communicator = begin();
  for (const Stunt& ending : {Stunt([] { pthread_exit(nullptr); }), Stunt([] {
                                pthread_cancel(pthread_self());
                                pause();
                              })}) {
    run_on_thread([&] {
      const Cleanup cleanup;
      all_reduce(communicator, ending);
    });
  }
  show("result", all_reduce(communicator));
}

// The argument is a command for the shell, which runs while no call is under way.
void throws_through_a_call() {
  ncclComm_t communicator = begin();
  try {
    const Cleanup cleanup;
    all_reduce(communicator, [] { throw std::invalid_argument("the job's own"); });
  } catch (const std::invalid_argument& error) {
    std::puts(error.what());
  }
  show("uncaught", std::uncaught_exceptions());
  run_in_shell(argument);
  show("result", all_reduce(communicator));
}

void has_the_smallest_stacks() {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
  run_on_thread(
      [] {
        show("result", all_reduce(begin()));
        const pid_t child = fork();
        if (child == 0 && begin() != nullptr) raise(SIGKILL);
        show("child", status_of(child));
        std::exit(0);
      },
      &attributes);
}

void minds_errno() {
  errno = EDOM;
  ncclComm_t communicator = make_communicator();
  show("after a creation", errno);
  errno = EDOM;
  int seen = 0;
  all_reduce(communicator, [&] { seen = std::exchange(errno, ERANGE); });
  show("after a call", errno);
  show("inside it", seen);
  const pid_t child = fork();
  if (child == 0) raise(SIGKILL);
  errno = EDOM;
  status_of(child);
  show("after a wait", errno);
}

}  // namespace

const Scenarios kWithThreads{{"exits_during_calls", exits_during_calls},
                             {"ends_its_main_thread_first", ends_its_main_thread_first},
                             {"cancels_a_first_call", cancels_a_first_call},
                             {"ends_threads_inside_calls", ends_threads_inside_calls},
                             {"throws_through_a_call", throws_through_a_call},
                             {"has_the_smallest_stacks", has_the_smallest_stacks},
                             {"minds_errno", minds_errno}};
