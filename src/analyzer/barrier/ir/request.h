// What a check is asked about: a launch and a target.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace whyhang::barrier {

// Code that cannot be read, or a launch that does not fit its kernel. what() has the cause and the remedy.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Devices, by what they do at a barrier that some threads miss.
enum class Target : std::uint8_t { nvidia, nvidia_pascal, intel_xe, intel_xe2, amd, cpu, unknown };

// Takes the names of name_of(), and others such as sm_90, pvc or gfx942.
std::optional<Target> parse_target(std::string_view name);
std::string_view name_of(Target target);
// From a SYCL or OpenCL device name, such as "Intel(R) Data Center GPU Max 1100".
Target target_of_device(std::string_view device_name);

struct Argument {
  std::string value;   // little-endian bytes of a scalar or a structure; empty if unknown. Not used for a pointer
  std::string memory;  // the first bytes behind a pointer; the rest are unknown

  std::optional<double> real;               // for a float of whichever width the kernel takes, and if `value` is empty
  std::map<std::size_t, Argument> members;  // single members of a structure, by their offset in bytes

  static Argument of_bits(std::uint64_t bits, std::size_t bytes = sizeof(std::uint64_t));
};

// x is the fastest dimension, as in CUDA, OpenCL and the Unified Runtime. SYCL source lists them the other way round.
struct Launch {
  std::array<std::uint32_t, 3> grid{};   // in blocks, not threads. Zeros: search for one
  std::array<std::uint32_t, 3> block{};  // zeros: search for one
  std::map<std::size_t, Argument> arguments;
  std::uint32_t subgroup_size = 0;  // SPIR-V only. Zero: the kernel's own requirement, or else the target's default
};

struct Request {
  Launch launch;
  std::optional<Target> target;  // default: nvidia for PTX, intel_xe for SPIR-V
  // Whether to try values for scalars that `launch` leaves out. Turn it off for a launch that really happened.
  bool search = true;
};

}  // namespace whyhang::barrier
