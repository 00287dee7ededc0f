// This process's part in keeping its host's file up to date.
#pragma once

#include "interpose/recorder/trace_file.h"

namespace whyhang::interpose {

// Both throw std::runtime_error.
void make_first_snapshot(TraceFile& file);
void start_snapshots(TraceFile& file);

// For a snapshot of the trace as it is now, which is the last if its state is final. False if the folder does not
// answer within some seconds. It is safe in a signal handler.
bool await_snapshot();

}  // namespace whyhang::interpose
