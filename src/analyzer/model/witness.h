// What a check of barriers adds to a report.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace whyhang {

// A block in which some threads wait at a barrier that the others never reach.
struct Witness {
  std::array<std::uint32_t, 3> block{};
  std::uint32_t arrived = 0;
  std::uint32_t absent = 0;
};

struct KernelTally {
  std::size_t analysed = 0;
  std::size_t noted = 0;
  std::size_t skipped = 0;
};

}  // namespace whyhang
