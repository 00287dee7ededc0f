// Keeps the folder's copy of a live trace up to date. This has its own thread because a file server can block for good.
#pragma once

#include "interpose/recorder/trace_file.h"

namespace whyhang::interpose {

// Throws std::runtime_error.
void start_snapshots(TraceFile& file);
// For a snapshot of the trace as it is now, which is the last if its state is final. False if the folder does not
// answer within some seconds. It is safe in a signal handler.
bool await_snapshot();

}  // namespace whyhang::interpose
