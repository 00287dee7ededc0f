// The kernel is given a stand-in for the job's handler, and sigaction hides that from the job. A stand-in leads to one
// handler for good, so it does no harm if the job gets hold of it in another way and calls it or installs it again.
#include "interpose/lifecycle/signals.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include "interpose/loader/next_function.h"
#include "interpose/os/fork_local.h"
#include "interpose/recorder/recorder.h"
#include "trace/host_entries.h"

extern "C" [[gnu::weak, gnu::visibility("default")]] const char* Py_GetVersion();

namespace whyhang::interpose {
namespace {

using Handler = void(int, siginfo_t*, void*);  // one of the other kind ignores the last two

constexpr std::array kNotedSignals{SIGHUP, SIGINT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGXCPU};
constexpr std::size_t kMaxHandlers = 8;

constinit NextFunction<int(int, const struct sigaction*, struct sigaction*)> next_sigaction("sigaction");
constinit std::array<Handler*, kMaxHandlers> handlers{};
ForkLocal<trace::SignalEntry*> entries;

[[gnu::constructor]] void find_sigaction() { next_sigaction.get(); }

void note_signal(int number) {
  const std::size_t index = std::ranges::find(kNotedSignals, number) - kNotedSignals.begin();
  trace::SignalEntry* first = trace::load(*entries);
  if (first == nullptr || index == kNotedSignals.size() || trace::load(first[index].time_ns) != 0) return;
  first[index].order = trace::load(opened_trace()->header().records_begun);
  trace::store(first[index].time_ns, now_ns());
}

template <std::size_t kIndex>
void stand_in(int number, siginfo_t* signal, void* context) {
  note_signal(number);
  trace::load(handlers[kIndex])(number, signal, context);
}

constexpr auto kStandIns = []<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
  return std::array<Handler*, kMaxHandlers>{stand_in<kIndex>...};
}(std::make_index_sequence<kMaxHandlers>());

Handler* stand_in_for(Handler* handler) {
  for (std::size_t index = 0; index < kMaxHandlers && kStandIns[index] != handler; ++index) {
    Handler* known = nullptr;
    if (trace::compare_exchange(handlers[index], known, handler) || known == handler) return kStandIns[index];
  }
  return handler;
}

}  // namespace

void record_signals_in(trace::Writer& writer) {
  if (Py_GetVersion == nullptr) return;
  std::array<trace::SignalEntry, kNotedSignals.size()> unhandled{};
  for (std::size_t index = 0; index < unhandled.size(); ++index) unhandled[index].number = kNotedSignals[index];
  trace::store(*entries, writer.add_array<trace::SignalEntry>(unhandled).data());
}

[[gnu::visibility("default")]] int hooked_sigaction(int number, const struct sigaction* action,
                                                    struct sigaction* previous) __asm__("sigaction");

int hooked_sigaction(int number, const struct sigaction* action, struct sigaction* previous) {
  if (Py_GetVersion == nullptr || std::ranges::count(kNotedSignals, number) == 0)
    return next_sigaction.get()(number, action, previous);
  struct sigaction installed{};
  if (action != nullptr && action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN) {
    installed = *action;
    installed.sa_sigaction = stand_in_for(action->sa_sigaction);
    action = &installed;
  }
  const int result = next_sigaction.get()(number, action, previous);
  for (std::size_t index = 0; result == 0 && previous != nullptr && index < kMaxHandlers; ++index) {
    if (previous->sa_sigaction == kStandIns[index]) previous->sa_sigaction = trace::load(handlers[index]);
  }
  return result;
}

}  // namespace whyhang::interpose
