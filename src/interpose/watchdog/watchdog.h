// The heartbeat, and what it does in each beat.
#pragma once

#include <cstdint>

#include "trace/format.h"
#include "trace/writer.h"

namespace whyhang::interpose {

// Starts the heartbeat, whose thread lasts as long as the process. Throws std::runtime_error.
void start_watchdog(trace::Writer& writer);

// Reads the environment, which only the job's own threads may do safely.
void prepare_quiet_watch(const trace::Header& header);
// For the heartbeat's own thread. Starts the reporter once the process has made no call for the timeout.
void watch_for_quiet(const trace::Header& header, std::uint64_t now);
// The same once it has done no work for the timeout, and again from time to time, since its peers may stop later.
void watch_for_idleness(const trace::Header& header, std::uint64_t idle_ns);

// For the heartbeat's own thread, once in each beat.
void sample_stacks_if_due(trace::Writer& writer, std::uint64_t now);
void sample_line_if_due(trace::Writer& writer);

}  // namespace whyhang::interpose
