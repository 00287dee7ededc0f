// What each thread is doing: on whose behalf it runs, why it communicates, and what it waits for.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "interpose/python/stack.h"
#include "interpose/recorder/thread_state.h"
#include "trace/entries.h"
#include "trace/writer.h"

namespace whyhang::interpose {

// This thread, once it has its place in the trace.
ThreadState& registered_thread(trace::Writer& writer);

// What the watchdog may know of a registered thread.
struct KnownThread {
  trace::ThreadEntry* entry;        // stored last; null for an autograd worker, which acts for another
  const char* python;               // its PyThreadState
  std::array<char, 128> store_key;  // its first character is stored last
};
std::span<const KnownThread> known_threads();
// Whether a thread but the one in that slot waits in a call on the communicator.
bool is_awaited_by_another(trace::Ref communicator, std::uint8_t slot);

// Shows the watchdog that this thread waits for a key in a store, if it is registered.
class ScopedStoreWait {
 public:
  explicit ScopedStoreWait(std::string_view key);
  ScopedStoreWait(const ScopedStoreWait&) = delete;
  ScopedStoreWait& operator=(const ScopedStoreWait&) = delete;
  ~ScopedStoreWait();

 private:
  KnownThread* thread_ = nullptr;
};
std::string awaited_store_key(const KnownThread& thread);

// The thread and the line that an action counts for. An autograd worker acts for the thread that called backward.
struct Caller {
  trace::ThreadEntry* thread;  // null for a thread that found no free slot
  PythonCall python;

  std::uint8_t slot() const { return thread == nullptr ? trace::kPassingThreadSlot : thread->slot; }
};
Caller find_caller(trace::Writer& writer, PythonCall (*read_stack)(trace::Writer&) = read_whole_python_stack);
trace::ThreadEntry* calling_thread(trace::Writer& writer);
// Called as a backward begins.
void lend_to_autograd_workers(const Caller& caller);
trace::Ref running_backward_site();

// Shows a wait in the caller's entry for as long as it lasts. Only the outermost of nested waits shows.
class ScopedWait {
 public:
  ScopedWait(trace::Writer& writer, const trace::Wait& wait);
  // For a wait that has its time and its site already.
  ScopedWait(trace::ThreadEntry* thread, const trace::Wait& wait);
  ScopedWait(const ScopedWait&) = delete;
  ScopedWait& operator=(const ScopedWait&) = delete;
  ~ScopedWait();

  void succeeded() { succeeded_ = true; }

 private:
  void begin(trace::ThreadEntry* thread, const trace::Wait& wait);

  trace::ThreadEntry* thread_ = nullptr;
  bool succeeded_ = false;
};

}  // namespace whyhang::interpose
