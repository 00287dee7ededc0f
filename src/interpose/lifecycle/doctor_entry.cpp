#include "interpose/lifecycle/lifecycle.h"

namespace whyhang::interpose {

// For the probes of `whyhang doctor`, which must test recording even where there is nothing to communicate with.
[[gnu::visibility("default")]] void open_trace_for_doctor() __asm__("whyhang_start_recording");
void open_trace_for_doctor() { start_recording(); }

}  // namespace whyhang::interpose
