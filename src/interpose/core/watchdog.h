#pragma once

#include "interpose/core/trace_file.h"

namespace whyhang::interpose {

// Starts the heartbeat and, where they are needed, the snapshots. Throws std::runtime_error.
void start_watchdog(TraceFile& file);

// Detached, and with every signal blocked, so that the job's signals still reach the job's threads. Throws likewise.
void start_thread(const char* name, void* (*work)(void*), void* argument);

}  // namespace whyhang::interpose
