// The barrier check, as the rest of whyhang sees it: load kernels, check them, get findings. See docs/barriers.md.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/model/finding.h"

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
Target target_of_compute_capability(int major);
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

struct Result {
  // The worst first, with source text. Each has `kernel`. One with a `witness` has been replayed, and
  // `witness->hangs` says whether that hangs the target. Locations: the barrier is `waiting`, the branch `culprit`.
  std::vector<Finding> findings;
  KernelTally tally;

  bool can_hang() const;
  // Of the code, which has not run: hazard, healthy, or inconclusive if no kernel could be analysed.
  Verdict verdict() const;
  // Keeps the worst first.
  void add(Result other);
};

struct KernelName {
  std::string symbol;
  std::string name;  // demangled
};

// PTX, a fat binary, a cubin, SPIR-V, or an executable, library or object file that holds any number of those.
// Copies share the bytes, and all methods may be called from several threads.
class Module {
 public:
  // Both throw InputError if there is no device code. `name` is for messages.
  static Module from_file(const std::filesystem::path& path);
  static Module from_bytes(std::string bytes, std::string name);

  // These throw InputError if the code is malformed.
  std::vector<KernelName> kernels() const;
  // `kernel` is a symbol or a demangled name. One that has no PTX or SPIR-V here is `kernel-not-analysed`.
  Result check(std::string_view kernel, const Request& request) const;

  using Progress = std::function<void(double fraction, const KernelTally& so_far)>;
  // Checks, on all cores, each kernel whose symbol or name contains `filter`; or only those that equal it, if any do.
  Result check_all(std::string_view filter, const Request& request, const Progress& progress = {}) const;

  struct Contents;

 private:
  explicit Module(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}

  std::shared_ptr<const Contents> contents_;
};

}  // namespace whyhang::barrier
