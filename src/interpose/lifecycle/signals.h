// Notes which requests to stop or to save have reached a Python program's own handlers.
#pragma once

#include "trace/writer.h"

namespace whyhang::interpose {

void record_signals_in(trace::Writer& writer);

}  // namespace whyhang::interpose
