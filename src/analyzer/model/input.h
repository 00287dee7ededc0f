// What holds for input of any kind.
#pragma once

#include <cstdint>
#include <string>

namespace whyhang {

// How far packed input may expand, be it an archive or a kernel's code.
inline constexpr std::uint64_t kFreeExpansion = std::uint64_t{64} << 20U;
inline constexpr std::uint64_t kLargestExpansionRatio = 500;

// A file that gave no evidence.
struct Skipped {
  std::string name;
  std::string reason;  // goes on from the name
  bool is_damaged = false;
};

}  // namespace whyhang
