// The rank at fault is often the one that waits for nobody. With no shared storage its state must reach the log too.
#pragma once

#include <cstdint>

#include "trace/format.h"

namespace whyhang::interpose {

// Reads the environment, which only the job's own threads may do safely.
void prepare_quiet_watch(const trace::Header& header);
// For the heartbeat's own thread. Starts the reporter once the process has made no call for the timeout.
void watch_for_quiet(const trace::Header& header, std::uint64_t now);

}  // namespace whyhang::interpose
