#include "core/unsupported.h"

#include <cstdio>

namespace emulator {

void report_unsupported(const char* what) { std::fprintf(stderr, "emulator: %s is not emulated\n", what); }

}  // namespace emulator
