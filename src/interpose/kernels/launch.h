// A kernel's launch, whichever runtime makes it.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "trace/format.h"

namespace whyhang::interpose {

inline constexpr std::size_t kMaxArgumentsSeen = 256;

struct Launch {
  std::uint64_t time_ns;
  trace::Ref kernel;
  trace::Ref site;
  trace::Ref device;
  std::uint32_t subgroup_size;
  std::uint64_t stream;
  std::array<std::uint32_t, 3> grid;  // zeros if the program leaves the shape to the runtime
  std::array<std::uint32_t, 3> block;
  std::uint32_t shared_bytes;
  std::span<const std::string_view> arguments;  // the bytes of each, or none where they are not known
  trace::Dependencies behind;                   // as in trace::LaunchEntry
  bool is_behind_complete;
};

}  // namespace whyhang::interpose
