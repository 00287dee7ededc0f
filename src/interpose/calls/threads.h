// What each thread is doing: on whose behalf it runs, why it communicates, and what it waits for.
#pragma once

#include <cstdint>
#include <ctime>
#include <span>

#include "interpose/python/stack.h"
#include "interpose/recorder/thread_state.h"
#include "trace/entries.h"
#include "trace/writer.h"

namespace whyhang::interpose {

// This thread, once it has its place in the trace.
ThreadState& registered_thread(trace::Writer& writer);

// What the watchdog may know of a registered thread.
struct KnownThread {
  trace::ThreadEntry* entry;  // stored last; null for an autograd worker, which acts for another
  const char* python;         // its PyThreadState
  clockid_t processor_time;
};
std::span<const KnownThread> known_threads();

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
