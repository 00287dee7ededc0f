#include "interpose/calls/threads.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "interpose/os/fork_local.h"
#include "interpose/recorder/recorder.h"

namespace whyhang::interpose {
namespace {

struct State {
  std::uint64_t slots_taken;
  trace::ThreadEntry* backward_thread;
  trace::Ref backward_site;
  std::array<KnownThread, trace::kPassingThreadSlot> known;
  std::array<trace::ThreadEntry*, trace::kPassingThreadSlot> entries;
};
ForkLocal<State> state;

void mark_end_at_thread_exit() {
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    pthread_key_create(&created, [](void*) {
      if (thread_state.entry != nullptr) trace::store(thread_state.entry->id, 0);
    });
    return created;
  }();
  pthread_setspecific(key, &thread_state);
}

// A thread that failed in a wait is kept as evidence, unless all have.
trace::ThreadEntry* take_over_ended_thread(const trace::ThreadEntry& own) {
  for (const bool spares_failed : {true, false}) {
    for (trace::ThreadEntry*& slot : state->entries) {
      trace::ThreadEntry* entry = trace::load(slot);
      std::uint32_t ended = 0;
      if (entry == nullptr || trace::load(entry->wait.kind) != trace::WaitKind::none ||
          (spares_failed && trace::load(entry->first_failed_wait.kind) != trace::WaitKind::none) ||
          !trace::compare_exchange(entry->id, ended, own.id))
        continue;
      trace::store(entry->is_reused, 1);
      trace::store(entry->first_failed_wait.kind, trace::WaitKind::none);
      trace::store(state->known[entry->slot].entry, nullptr);
      trace::store(entry->polled_ns, 0);
      std::ranges::copy(own.name, entry->name);
      return entry;
    }
  }
  return nullptr;
}

// Slots are reused only once all are taken, since a communicator's users then lose some of their meaning.
[[gnu::cold, gnu::noinline]] void register_thread(trace::Writer& writer) {
  trace::ThreadEntry entry{};
  prctl(PR_GET_NAME, entry.name);
  entry.id = static_cast<std::uint32_t>(syscall(SYS_gettid));
  thread_state.registered = true;
  if (trace::load(state->slots_taken) == 0) find_own_packages();
  if (const std::uint64_t slot = trace::fetch_add(state->slots_taken, 1); slot < trace::kPassingThreadSlot) {
    entry.slot = static_cast<std::uint8_t>(slot);
    thread_state.entry = &writer.add(entry);
    trace::store(state->entries[slot], thread_state.entry);
  } else {
    thread_state.entry = take_over_ended_thread(entry);
  }
  if (thread_state.entry == nullptr) return;
  mark_end_at_thread_exit();
  if (thread_state.is_autograd_worker) return;
  KnownThread& known = state->known[thread_state.entry->slot];
  known.python = python_thread();
  trace::store(known.entry, thread_state.entry);
}

void show(trace::Wait& place, const trace::Wait& wait) {
  trace::store(place.since_ns, wait.since_ns);
  place.index = wait.index;
  trace::store(place.subject, wait.subject);
  place.site = wait.site;
  place.behind = wait.behind;
  place.has_timeout = wait.has_timeout;
  place.may_be_caught = wait.may_be_caught;
  place.needs_any = wait.needs_any;
  place.awaited_calls = wait.awaited_calls;
  trace::store(place.kind, wait.kind);
}

}  // namespace

ThreadState& registered_thread(trace::Writer& writer) {
  if (!thread_state.registered) [[unlikely]]
    register_thread(writer);
  return thread_state;
}

std::span<const KnownThread> known_threads() {
  return std::span(state->known).first(std::min<std::size_t>(trace::load(state->slots_taken), state->known.size()));
}

[[gnu::noinline]] bool is_awaited_by_another(trace::Ref communicator, std::uint8_t slot) {
  return std::ranges::any_of(known_threads(), [&](const KnownThread& thread) {
    const trace::ThreadEntry* entry = trace::load(thread.entry);
    return entry != nullptr && entry->slot != slot && trace::load(entry->wait.kind) == trace::WaitKind::call &&
           trace::load(entry->wait.subject) == communicator;
  });
}

ScopedStoreWait::ScopedStoreWait(std::string_view key) {
  if (key.starts_with('/')) key.remove_prefix(1);  // a store adds it
  if (thread_state.entry == nullptr || key.empty() || recorder() == nullptr) return;
  thread_ = &state->known[thread_state.entry->slot];
  std::array<char, 128>& text = thread_->store_key;
  text[1 + key.copy(&text[1], text.size() - 2, 1)] = '\0';
  trace::store(text[0], key[0]);
}

ScopedStoreWait::~ScopedStoreWait() {
  if (thread_ != nullptr) trace::store(thread_->store_key[0], '\0');
}

std::string awaited_store_key(const KnownThread& thread) {
  return trace::load(thread.store_key[0]) == '\0' ? "" : std::array(thread.store_key).data();
}

trace::ThreadEntry* calling_thread(trace::Writer& writer) {
  const ThreadState& thread = registered_thread(writer);
  return thread.is_autograd_worker ? trace::load(state->backward_thread) : thread.entry;
}

Caller find_caller(trace::Writer& writer, PythonCall (*read_stack)(trace::Writer&)) {
  Caller caller{calling_thread(writer), read_stack(writer)};
  if (thread_state.is_autograd_worker && !caller.python.in_user_code) caller.python.site = running_backward_site();
  return caller;
}

void lend_to_autograd_workers(const Caller& caller) {
  trace::store(state->backward_thread, caller.thread);
  trace::store(state->backward_site, caller.python.site);
}

trace::Ref running_backward_site() { return trace::load(state->backward_site); }

ScopedWait::ScopedWait(trace::Writer& writer, const trace::Wait& wait) {
  const Caller caller = find_caller(writer);
  trace::Wait complete = wait;
  complete.since_ns = now_ns();
  complete.site = caller.python.site;
  begin(caller.thread, complete);
}

ScopedWait::ScopedWait(trace::ThreadEntry* thread, const trace::Wait& wait) { begin(thread, wait); }

// Over NCCL the end of backward only waits where it synchronizes with the device, which says more.
void ScopedWait::begin(trace::ThreadEntry* thread, const trace::Wait& wait) {
  if (thread == nullptr) return;
  const trace::WaitKind outer = trace::load(thread->wait.kind);
  if (outer != trace::WaitKind::none && (outer != trace::WaitKind::buckets || wait.kind != trace::WaitKind::device))
    return;
  thread_ = thread;
  trace::store(thread->wait.kind, trace::WaitKind::none);
  if (wait.kind != trace::WaitKind::enqueue) trace::store(thread->only_python_thread, is_only_python_thread());
  show(thread->wait, wait);
}

ScopedWait::~ScopedWait() {
  if (thread_ == nullptr) return;
  const bool is_first_failure = !succeeded_ && thread_->first_failed_wait.kind == trace::WaitKind::none;
  if (is_first_failure && thread_->wait.has_timeout == 0) show(thread_->first_failed_wait, thread_->wait);
  const bool has_recovered = succeeded_ && thread_->wait.kind == trace::WaitKind::call;
  if (has_recovered) trace::store(thread_->first_failed_wait.kind, trace::WaitKind::none);
  trace::store(thread_->wait.kind, trace::WaitKind::none);
}

}  // namespace whyhang::interpose
