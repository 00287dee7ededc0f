// The life of this process's trace: opened once it is known to be a rank, dropped in a forked child, closed at exit.
#pragma once

#include "interpose/recorder/recorder.h"

namespace whyhang::interpose {

// For a process that communicates. The first call opens the trace.
trace::Writer* start_recording();
// For one that is only expected to.
trace::Writer* start_recording_in_silence();
// These two may run in a signal handler, or in a child of vfork. The second comes before an exec, and after a failed
// one.
void record_exit(int status);
void record_exec(bool is_under_way);

// The destructors of static objects can run after the exit has been recorded. This takes that back while one may block.
class ScopedUnfinishedExit {
 public:
  explicit ScopedUnfinishedExit(trace::Header& header);
  ScopedUnfinishedExit(const ScopedUnfinishedExit&) = delete;
  ScopedUnfinishedExit& operator=(const ScopedUnfinishedExit&) = delete;
  ~ScopedUnfinishedExit();

 private:
  trace::Header* header_ = nullptr;
};

}  // namespace whyhang::interpose
