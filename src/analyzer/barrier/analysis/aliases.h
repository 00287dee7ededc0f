// Which memory each access may touch.
#pragma once

#include "analyzer/barrier/ir/ir.h"

namespace whyhang::barrier {

// A set of objects. Each is hashed to one of its space's bits, so sets that share no bit share no memory.
using Regions = std::uint64_t;

inline constexpr Regions kLocalRegions = 0x0000'0000'00ff'ffff;
inline constexpr Regions kSharedRegions = 0x0000'000f'ff00'0000;
inline constexpr Regions kParameterRegions = 0x0000'fff0'0000'0000;
inline constexpr Regions kGlobalRegions = 0x7fff'0000'0000'0000;
inline constexpr Regions kGridWorkspace = 0x8000'0000'0000'0000;

class Aliases {
 public:
  explicit Aliases(const Kernel& kernel);

  Regions of_object(ObjectId object) const;
  Regions read_by(const Instruction& instruction) const;
  Regions written_by(const Instruction& instruction) const;
  Regions ever_written() const { return ever_written_; }

 private:
  Regions behind(Reg address, Space space) const;
  Regions pointers_in(Regions regions) const;
  Regions result_of(const Instruction& instruction) const;
  bool propagate();

  const Kernel& kernel_;
  std::vector<Regions> targets_;        // that each register may point into
  std::array<Regions, 64> contents_{};  // that the pointers stored in each region may point into
  Regions ever_written_ = 0;
};

// grid.sync() is software: a block barrier, after which one thread adds to a counter in the grid's workspace and spins.
// Widens the scope of that barrier to the grid.
void recognise_grid_syncs(Kernel& kernel, const Aliases& aliases);

}  // namespace whyhang::barrier
