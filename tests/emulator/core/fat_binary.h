#pragma once

#include <string>

namespace emulator {

// Either is empty if it is absent or cannot be decompressed.
struct DeviceCode {
  std::string cubin;
  std::string ptx;
};

// Takes what nvcc passes to __cudaRegisterFatBinary. Prefers code for the emulated device's architecture.
DeviceCode unpack_fat_binary(const void* wrapper);

}  // namespace emulator
