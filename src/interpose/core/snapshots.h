// Keeps the folder's copy of a live trace up to date. This has its own thread because a file server can block for good.
#pragma once

#include "interpose/core/trace_file.h"

namespace whyhang::interpose {

// Throws std::runtime_error.
void start_snapshots(TraceFile& file);
// Once the header's state is final. It gives up after some seconds, and is safe in a signal handler.
void await_last_snapshot();

}  // namespace whyhang::interpose
