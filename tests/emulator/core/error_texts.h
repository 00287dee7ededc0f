#pragma once

namespace emulator {

struct ErrorText {
  int error;
  const char* runtime_name;
  const char* driver_name;
  const char* description;
};

// Null for an error that the emulator never returns. The runtime and the driver give these the same numbers.
const ErrorText* text_of_error(int error);

}  // namespace emulator
