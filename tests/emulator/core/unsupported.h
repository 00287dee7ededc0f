#pragma once

namespace emulator {

// Says on stderr that `what` is not emulated. The caller then returns an error.
void report_unsupported(const char* what);

}  // namespace emulator
