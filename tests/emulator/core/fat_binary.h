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
// Takes what the driver can load: that, a fat binary, a cubin, or PTX that ends in a zero.
DeviceCode unpack_image(const void* image);

}  // namespace emulator
