// What a check of barriers adds to a report.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace whyhang {

// A block in which some threads wait at a barrier that the others never reach.
struct Witness {
  std::array<std::uint32_t, 3> block{};
  std::uint32_t arrived = 0;
  std::uint32_t absent = 0;
  std::string scope;  // "warp", "subgroup", "block", "cluster" or "grid"
  std::string target;
  bool hangs = false;                    // on that target
  bool searched = false;                 // part of the launch was found by search, not given
  std::vector<std::string> assumptions;  // about what the replay could not know
  std::vector<std::uint32_t> order;      // if only some orders hang: the warps, as they came to the barrier
};

// Each kernel is either analysed or skipped. The noted ones are those analysed that have a finding, and the unsettled
// ones are those noted that have no witness.
struct KernelTally {
  std::size_t analysed = 0;
  std::size_t noted = 0;
  std::size_t skipped = 0;
  std::size_t unsettled = 0;
  std::size_t without_barriers = 0;  // of those analysed

  KernelTally& operator+=(const KernelTally& other) {
    analysed += other.analysed;
    noted += other.noted;
    skipped += other.skipped;
    unsettled += other.unsettled;
    without_barriers += other.without_barriers;
    return *this;
  }
};

}  // namespace whyhang
