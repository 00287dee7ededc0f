#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "core/fat_binary.h"
#include "core/parameters.h"

namespace emulator {

// A fat binary that a program has registered. It is unpacked only for those who ask, and never run.
class Module {
 public:
  explicit Module(const void* wrapper);
  // For one that is loaded through the driver, from memory that its caller may then free.
  explicit Module(DeviceCode code);

  uint32_t id() const { return id_; }
  // True the first time for each device.
  bool load_on(unsigned device) { return (loaded_on_.fetch_or(1U << device) & (1U << device)) == 0; }
  const DeviceCode& code();

 private:
  const void* const wrapper_;
  const uint32_t id_;
  std::atomic<uint32_t> loaded_on_ = 0;
  std::once_flag unpacked_;
  DeviceCode code_;
};

// What a CUfunction or a CUkernel points to.
struct Function {
  const char* name = nullptr;
  Module* module = nullptr;  // Null for the kernels of the cuBLAS and NCCL stand-ins, which have no code.

  // Empty if the code does not tell.
  std::optional<std::vector<Parameter>> parameters() const;
};

}  // namespace emulator
