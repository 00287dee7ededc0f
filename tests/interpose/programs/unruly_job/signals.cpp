#include <sys/mman.h>
#include <sys/resource.h>

#include <csignal>

#include "scenario.h"

namespace {

// The library's threads were started before this, so they have not inherited the mask.
void waits_for_its_signals() {
  begin();
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigdelset(&all, SIGALRM);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  show("blocked before", sigisemptyset(&before) == 0);
  for (const int sent : {SIGTERM, SIGINT, SIGUSR1, SIGPIPE, SIGRTMAX - 3}) {
    kill(getpid(), sent);
    usleep(10'000);
    show("received", sigwaitinfo(&all, nullptr));
  }
}

void exit_with_address(int, siginfo_t* signal, void*) { _exit(signal->si_code == BUS_ADRERR ? 42 : 43); }

void has_its_own_bus_error() {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  struct sigaction action{};
  action.sa_sigaction = exit_with_address;
  action.sa_flags = SA_SIGINFO;
  if (argument == "handled") sigaction(SIGBUS, &action, nullptr);
  if (argument == "ignored") std::signal(SIGBUS, SIG_IGN);
  begin();
  if (argument == "sent" || argument == "ignored") raise(SIGBUS);
  show("alive", 1);
  std::fflush(stdout);
  *static_cast<volatile char*>(mmap(nullptr, 1, PROT_WRITE, MAP_SHARED, memfd_create("empty", 0), 0)) = 1;
}

// As Python's faulthandler does.
void reports_faults_and_loses_its_trace() {
  static struct sigaction previous;
  ncclComm_t communicator = begin();
  struct sigaction action{};
  action.sa_flags = SA_NODEFER;
  action.sa_handler = [](int number) {
    sigaction(number, &previous, nullptr);
    raise(number);
  };
  sigaction(SIGBUS, &action, &previous);
  run_in_shell(argument);
  for (int call = 0; call < 40'000; ++call) all_reduce(communicator);
  show("result", all_reduce(communicator));
}

}  // namespace

const Scenarios kWithSignals{{"waits_for_its_signals", waits_for_its_signals},
                             {"has_its_own_bus_error", has_its_own_bus_error},
                             {"reports_faults_and_loses_its_trace", reports_faults_and_loses_its_trace}};
