// How far packed input may expand, be it an archive or a kernel's code.
#pragma once

#include <cstdint>

namespace whyhang {

inline constexpr std::uint64_t kFreeExpansion = std::uint64_t{64} << 20U;
inline constexpr std::uint64_t kLargestExpansionRatio = 500;

}  // namespace whyhang
