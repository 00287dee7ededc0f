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
  WatchedParameter* used_next;   // the last time, and at first itself; of the same replica, and its use has a site
  Replica* const* live_replica;  // no longer `replica` once the wrapper is gone
};

// No value comes twice, not even in a forked child.
[[gnu::visibility("hidden")]] inline ForkLocal<std::uint64_t> shortcut_epoch;

// Call it after the change, and read the epoch before the state that a shortcut is opened on.
inline void close_shortcuts() {
  static constinit std::uint64_t epochs = 0;
  trace::store(*shortcut_epoch, trace::fetch_add(epochs, 1) + 1);
}

inline constexpr std::uint64_t kClosed = ~std::uint64_t{0};

inline bool is_current(const std::uint64_t& epoch) {
  const std::uint64_t current = trace::load(*shortcut_epoch);  // first, so that the other is compared in place
  return epoch == current;
}

// Each forward mostly uses the parameters in the order of the one before.
struct ForwardShortcut {
  std::uint64_t epoch = kClosed;
  WatchedParameter* used_last = nullptr;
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
  trace::ParameterEntry* hooked_entry = nullptr;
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
  ForwardShortcut& open = forward_shortcut;
  if (!is_current(open.epoch)) return nullptr;
  WatchedParameter* guess = trace::load(open.used_last->used_next);
  if (trace::load(guess->tensor) != leaf->implementation) return nullptr;
  guess->entry->used_until_step = open.steps;
  open.used_last = guess;
  return never_null(open.real);
}

inline ReducerHook* shorten_gradient_hook(void* reducer, std::size_t parameter) {
  BackwardShortcut& open = backward_shortcut;
  if (!is_current(open.epoch) || open.reducer != reducer || parameter >= open.count) return nullptr;
  trace::ParameterEntry& entry = open.entries[parameter];
  if (entry.first_hook_round == 0 || entry.ready_round == open.round) return nullptr;
  entry.hook_round = open.round;
  open.hooked = parameter;
  open.hooked_entry = &entry;
  return never_null(open.real_hook);
}

// DDP marks a parameter only from within a gradient hook. That has since waited for a lock, perhaps behind another
// thread.
inline ReducerHook* shorten_marking(void* /*reducer*/, std::size_t parameter) {
  const BackwardShortcut& open = backward_shortcut;
  if (!is_current(open.epoch) || parameter != open.hooked) return nullptr;
  trace::ParameterEntry* entry = open.hooked_entry;
  if (entry->ready_round == open.round) return nullptr;
  entry->mark = open.mark;
  trace::store(entry->ready_round, open.round);
  return never_null(open.real_marking);
}

}  // namespace whyhang::interpose
