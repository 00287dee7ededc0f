// The life of this process's trace: opened once it is known to be a rank, dropped in a forked child, closed at exit.
#pragma once

#include <cstdint>
#include <string_view>

#include "interpose/core/clock.h"
#include "interpose/core/standard_error.h"
#include "trace/writer.h"

namespace whyhang::interpose {

// The trace, or null before start_recording() and after recording has stopped. A writer is never freed.
trace::Writer* recorder();
// For a process that communicates. The first call opens the trace.
trace::Writer* start_recording();
// For one that is only expected to.
trace::Writer* start_recording_in_silence();
// Says one line and leaves the job to itself.
void stop_recording(std::string_view reason);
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

// `refresh` copies into the trace what changes without a hook running. It must not call into the job's
// libraries, nor block at a heartbeat. The last one, at an exit or an exec, may run in a signal handler.
enum class Refresh : std::uint8_t { heartbeat, last };
void set_refresher(void (*refresh)(Refresh));
void refresh_trace(Refresh occasion);

// Tells the reader of the report about something that is not recorded. Repeats are dropped.
void record_notice(std::string_view text);
void record_feature(std::string_view name, bool works, std::string_view how);
// One text entry for each distinct text.
trace::Ref intern(trace::Writer& writer, std::string_view text);
// How often this key was seen before. Members that create things in the same order get the same numbers.
std::uint32_t count_occurrence(std::uint64_t key);
// Takes one count back, for something that has turned out not to happen.
void withdraw_occurrence(std::uint64_t key);

}  // namespace whyhang::interpose
