// This process's trace, for those who write into it.
#pragma once

#include <cstdint>
#include <string_view>

#include "interpose/os/clock.h"
#include "interpose/os/standard_error.h"
#include "trace/writer.h"

namespace whyhang::interpose {

// The trace, or null before start_recording() and after recording has stopped. A writer is never freed.
trace::Writer* recorder();
// The same, even if recording has stopped.
trace::Writer* opened_trace();
void set_opened_trace(trace::Writer& writer);
// Says one line and leaves the job to itself.
void stop_recording(std::string_view reason);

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
