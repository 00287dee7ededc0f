#pragma once

#include "core/unsupported.h"

// Defines an entry point that fails by name. It is weak, so writing the real one is all it takes to replace it.
#define UNSUPPORTED(name, error)                \
  extern "C" __attribute__((weak)) int name() { \
    emulator::report_unsupported(#name);        \
    return error;                               \
  }
