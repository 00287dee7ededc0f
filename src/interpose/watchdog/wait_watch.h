// What the heartbeat makes of the waits that it sees: how much time goes on each communicator, and when one has lasted
// long enough for someone to look. Sampling costs the job's threads nothing.
#pragma once

#include <cstdint>
#include <functional>

#include "trace/writer.h"

namespace whyhang::interpose {

using WaitVisitor = std::function<void(trace::Ref communicator, std::uint64_t since_ns)>;
// Adds the waits of devices to those of threads.
void set_device_waits(void (*visit)(const WaitVisitor&));

// For the heartbeat's own thread, once in each beat, after refresh_trace().
void watch_waits(trace::Writer& writer, std::uint64_t now);

}  // namespace whyhang::interpose
