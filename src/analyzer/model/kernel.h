#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "analyzer/model/site.h"

namespace whyhang {

struct KernelArgument {
  std::uint8_t bytes = 0;  // zero for one that is no scalar or pointer
  std::uint64_t bits = 0;
  std::string value;  // its bytes, also of a structure; empty if they are not known
};

// A file that holds a kernel's PTX or SPIR-V.
struct ReadableCode {
  std::string path;                         // absolute, or from the trace folder; empty if none was seen
  std::uint64_t modified_unix_time_ns = 0;  // when the job ran, unless it is a copy
};

struct KernelLaunch {
  std::string name;  // demangled
  std::string code;  // the path of its cubin or SPIR-V module, from the trace folder; empty if that was not seen
  std::array<std::uint32_t, 3> grid{};
  std::array<std::uint32_t, 3> block{};
  std::uint32_t shared_bytes = 0;
  std::uint64_t stream = 0;
  std::vector<KernelArgument> arguments;
  const Site* site = nullptr;  // valid as long as the Job

  // Of a launch that really happened.
  std::string symbol;
  ReadableCode readable;
  std::string device;  // "sm_90", or what SYCL calls it
  bool is_sycl = false;
  std::uint32_t subgroup_size = 0;

  // Of the oldest unfinished launch.
  double unfinished_seconds = 0;  // since it was made and since its stream last finished anything
  bool is_first_of_its_kind = false;
  std::uint64_t calls_before = 0;  // for SYCL, the order of the process's last call before it
  bool is_clear_of_calls = false;  // it is known to come after no unfinished NCCL call
};

}  // namespace whyhang
