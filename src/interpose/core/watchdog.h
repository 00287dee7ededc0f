#pragma once

#include "interpose/core/trace_file.h"

namespace whyhang::interpose {

// Starts the heartbeat and, where they are needed, the snapshots. Throws std::runtime_error.
void start_watchdog(TraceFile& file);

}  // namespace whyhang::interpose
