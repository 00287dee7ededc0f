// One look at one thread. It needs neither the GIL nor any help from that thread.
#pragma once

#include <cstdint>

#include "inspect/stack_builder.h"
#include "interpose/watchdog/system_waits.h"

namespace whyhang::interpose {

class ThreadSample : public inspect::StackBuilder {
 public:
  // `python` is the thread's PyThreadState in guarded memory, or null.
  ThreadSample(std::uint32_t process, std::uint32_t thread, const char* python);

  // It interrupts the thread with a signal.
  void add_native_frames();
  // Fills in what the thread waits for, and then publishes the entry.
  void write_to(trace::StackEntry& place);

 private:
  void add_python_frames(const char* python);
  void add_handled_exception(const char* python);
};

}  // namespace whyhang::interpose
