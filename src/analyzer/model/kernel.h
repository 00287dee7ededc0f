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
};

struct KernelLaunch {
  std::string name;  // demangled
  std::string code;  // its cubin's path from the trace folder; empty if that was not seen
  std::array<std::uint32_t, 3> grid{};
  std::array<std::uint32_t, 3> block{};
  std::uint32_t shared_bytes = 0;
  std::uint64_t stream = 0;
  std::vector<KernelArgument> arguments;
  const Site* site = nullptr;  // valid as long as the Job
};

}  // namespace whyhang
