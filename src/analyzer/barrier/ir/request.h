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

// Valid code that the check does not model. what() completes "it is not analysed because".
struct Unsupported : std::runtime_error {
  explicit Unsupported(
      const std::string& reason,
      const char* advice = "check its barriers on a GPU, such as with compute-sanitizer --tool synccheck")
      : runtime_error(reason), remedy(advice) {}
  static Unsupported without_ptx(const std::string& reason) {
    return Unsupported(
        reason, "build with PTX, such as by -gencode arch=compute_90,code=compute_90 or TORCH_CUDA_ARCH_LIST=9.0+PTX");
  }
  static Unsupported without_spirv(const std::string& reason) {
    return Unsupported(reason, "check the linked program, built with spir64 among its -fsycl-targets");
  }
  static Unsupported indirect_call() {
    return Unsupported("it calls through a pointer, and a function that it may reach has a barrier");
  }
  static Unsupported recursion() { return Unsupported("a recursive function in it has a barrier"); }
  static Unsupported external_call() {
    return Unsupported("it calls a function that is defined in another module",
                       "check a build in which the kernel and the functions that it calls are compiled together");
  }

  const char* remedy;
};

// Devices, by what they do at a barrier that some threads miss.
enum class Target : std::uint8_t { nvidia, nvidia_pascal, intel_xe, intel_xe2, amd, cpu, unknown };

// Takes the names of name_of(), and others such as sm_90, pvc or gfx942.
std::optional<Target> parse_target(std::string_view name);
std::string_view name_of(Target target);
// From a SYCL or OpenCL device name, such as "Intel(R) Data Center GPU Max 1100".
Target target_of_device(std::string_view device_name);

// 90 for sm_90, sm_90a or h100. Zero if the name is not that of one NVIDIA architecture.
std::uint32_t architecture_of(std::string_view target_name);

// Which of the forms in a fat binary to read.
struct CodeChoice {
  std::uint32_t architecture = 0;     // zero: the newest
  bool prefers_machine_code = false;  // even where there is PTX for that architecture
};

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
  std::array<std::uint32_t, 3> cluster{};  // in blocks. Zeros: the kernel's own requirement, or else search for one
};

struct Request {
  Launch launch;
  std::optional<Target> target;  // default: nvidia for CUDA, intel_xe for SPIR-V
  // Whether to try values for scalars that `launch` leaves out. Turn it off for a launch that really happened.
  bool search = true;
};

}  // namespace whyhang::barrier
