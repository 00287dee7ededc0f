// Three hooks run for every parameter in every step, and nearly always do what they did for the parameter before. So a
// full hook leaves behind what the next call on its thread needs, and a shortcut makes the same stores from that. Any
// change to what the full hooks would decide closes all shortcuts.
#pragma once

#include <cstddef>
#include <cstdint>

#include "interpose/loader/cxx_types.h"
#include "interpose/os/fork_local.h"
#include "trace/atomic.h"
#include "trace/ddp_entries.h"

namespace whyhang::interpose {

class Replica;

using ReducerHook = void(void*, std::size_t);
using AccumulatorLookup = Returned<1>(const Tensor*);

// Never freed.
struct WatchedParameter {
  const void* tensor;  // null once its wrapper is gone, or a later one has taken it over
  Replica* replica;
  trace::ParameterEntry* entry;
  WatchedParameter* used_next;   // the last time, and at first itself
  Replica* const* live_replica;  // no longer `replica` once the wrapper is gone
};

struct SharedByShortcuts {
  std::uint64_t epoch;  // no value comes twice, not even in a forked child
  WatchedParameter* used_last;
};
[[gnu::visibility("hidden")]] inline ForkLocal<SharedByShortcuts> shortcuts;

// Call it after the change, and read the epoch before the state that a shortcut is opened on.
inline void close_shortcuts() {
  static constinit std::uint64_t epochs = 0;
  trace::store(shortcuts->epoch, trace::fetch_add(epochs, 1) + 1);
}

inline constexpr std::uint64_t kClosed = ~std::uint64_t{0};

struct ForwardShortcut {
  std::uint64_t epoch = kClosed;
  const Replica* replica = nullptr;
  AccumulatorLookup* real = nullptr;
  std::uint32_t steps = 0;
};

struct BackwardShortcut {
  std::uint64_t epoch = kClosed;
  const void* reducer = nullptr;
  trace::ParameterEntry* entries = nullptr;
  std::size_t count = 0;
  std::uint32_t round = 0;
  trace::Mark mark{};
  ReducerHook* real_marking = nullptr;

  ReducerHook* real_hook = nullptr;
  // The parameter whose gradient hook is running. Any other that DDP marks meanwhile is one it takes for unused.
  std::size_t hooked = 0;
  trace::ParameterEntry* unmarked = nullptr;  // its entry, if that hook took the shortcut
};

[[gnu::tls_model("initial-exec")]] inline constinit thread_local ForwardShortcut forward_shortcut;
[[gnu::tls_model("initial-exec")]] inline constinit thread_local BackwardShortcut backward_shortcut;

// Spares the caller its test for null.
template <typename Function>
Function* never_null(Function* function) {
  if (function == nullptr) __builtin_unreachable();
  return function;
}

// Each returns the real function if it has done the hook's work, and otherwise null.

inline AccumulatorLookup* shorten_use(const Tensor* leaf) {
  const ForwardShortcut& open = forward_shortcut;
  if (open.epoch != trace::load(shortcuts->epoch)) return nullptr;
  WatchedParameter* guess = trace::load(trace::load(shortcuts->used_last)->used_next);
  if (trace::load(guess->tensor) != leaf->implementation || guess->replica != open.replica) return nullptr;
  if (guess->entry->use_site == 0) return nullptr;
  guess->entry->used_until_step = open.steps;
  trace::store(shortcuts->used_last, guess);
  return never_null(open.real);
}

inline ReducerHook* shorten_gradient_hook(void* reducer, std::size_t parameter) {
  BackwardShortcut& open = backward_shortcut;
  if (open.epoch != trace::load(shortcuts->epoch) || open.reducer != reducer || parameter >= open.count) return nullptr;
  trace::ParameterEntry& entry = open.entries[parameter];
  if (entry.first_hook_round == 0 || entry.ready_round == open.round) return nullptr;
  entry.hook_round = open.round;
  open.hooked = parameter;
  open.unmarked = &entry;
  return never_null(open.real_hook);
}

// DDP marks a parameter only from within a gradient hook. That has since waited for a lock, perhaps behind another
// thread.
inline ReducerHook* shorten_marking(void* /*reducer*/, std::size_t parameter) {
  BackwardShortcut& open = backward_shortcut;
  trace::ParameterEntry* entry = open.unmarked;
  if (entry == nullptr || parameter != open.hooked) return nullptr;
  open.unmarked = nullptr;
  if (open.epoch != trace::load(shortcuts->epoch) || entry->ready_round == open.round) return nullptr;
  entry->mark = open.mark;
  trace::store(entry->ready_round, open.round);
  return never_null(open.real_marking);
}

}  // namespace whyhang::interpose
