// What the heartbeat makes of the waits that it sees: how much time goes on each communicator, and when one has lasted
// long enough for someone to look. Sampling costs the job's threads nothing.
#pragma once

#include <cstdint>

#include "trace/writer.h"

namespace whyhang::interpose {

// For the heartbeat's own thread, once in each beat, after refresh_trace().
void watch_waits(trace::Writer& writer, std::uint64_t now);

}  // namespace whyhang::interpose
