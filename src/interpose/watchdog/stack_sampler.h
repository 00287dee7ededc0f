// Looks at where the threads of a process stand once it has stopped making calls, ever more rarely. It needs neither
// the GIL nor any help from them.
#pragma once

#include <cstdint>

#include "trace/writer.h"

namespace whyhang::interpose {

// For the heartbeat's own thread, once in each beat.
void sample_stacks_if_due(trace::Writer& writer, std::uint64_t now);

}  // namespace whyhang::interpose
