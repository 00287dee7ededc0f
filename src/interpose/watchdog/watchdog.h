#pragma once

#include "trace/writer.h"

namespace whyhang::interpose {

// Starts the heartbeat, whose thread lasts as long as the process. Throws std::runtime_error.
void start_watchdog(trace::Writer& writer);

}  // namespace whyhang::interpose
