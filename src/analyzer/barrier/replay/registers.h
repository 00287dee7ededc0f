// The registers of 32 neighbouring threads. Most hold the same in all, and are then kept and computed only once.
#pragma once

#include <bit>
#include <memory>
#include <span>

#include "analyzer/barrier/replay/memory.h"

namespace whyhang::barrier {

using Lanes = std::uint32_t;  // a bit for each thread

template <typename Action>
void for_each_lane(Lanes lanes, const Action& action) {
  for (; lanes != 0; lanes &= lanes - 1) action(static_cast<unsigned>(std::countr_zero(lanes)));
}

// A value for each of some lanes.
struct LaneValues {
  std::array<std::uint64_t, kWarpSize> bits;  // only the first, if it is uniform
  Lanes assumed = 0;
  bool is_uniform = false;

  void set_all(Value value) {
    bits[0] = value.bits;
    assumed = value.is_assumed ? ~0U : 0;
    is_uniform = true;
  }
};

class Registers {
 public:
  struct View {
    const std::uint64_t* bits = nullptr;
    unsigned lane_mask = 0;  // zero if it is uniform
    Lanes assumed = 0;

    std::uint64_t operator[](unsigned lane) const { return bits[lane & lane_mask]; }
    Value at(unsigned lane) const { return {(*this)[lane], ((assumed >> lane) & 1U) != 0}; }
  };

  Registers(std::span<const Value> initial, Lanes all)
      : living(all), cells_(initial.size()), lanes_(std::make_unique_for_overwrite<Row[]>(initial.size())) {
    for (std::size_t reg = 0; reg < initial.size(); ++reg)
      cells_[reg] = {initial[reg].bits, initial[reg].is_assumed ? ~0U : 0};
  }

  View operator[](Reg reg) const {
    const Cell& cell = cells_[reg];
    return cell.is_uniform ? View{&cell.bits, 0, cell.assumed} : View{lanes_[reg].data(), kWarpSize - 1, cell.assumed};
  }

  void set(Reg reg, unsigned lane, Value value) {
    Cell& cell = cells_[reg];
    cell.assumed = (cell.assumed & ~(1U << lane)) | (value.is_assumed ? 1U << lane : 0);
    if (!cell.is_uniform || cell.bits != value.bits) spread(reg)[lane] = value.bits;
  }

  void set(Reg reg, Lanes lanes, const LaneValues& values) {
    Cell& cell = cells_[reg];
    cell.assumed = (cell.assumed & ~lanes) | (values.assumed & lanes);
    const std::uint64_t first = values.bits[values.is_uniform ? 0 : std::countr_zero(lanes)];
    if (lanes == living) {
      std::uint64_t differences = 0;
      if (!values.is_uniform)
        for_each_lane(lanes, [&](unsigned lane) { differences |= (lanes_[reg][lane] = values.bits[lane]) ^ first; });
      cell.bits = first;
      cell.is_uniform = differences == 0;
      return;
    }
    Row& row = spread(reg);
    for_each_lane(lanes, [&](unsigned lane) { row[lane] = values.is_uniform ? first : values.bits[lane]; });
  }

  Lanes living;  // what the others hold does not matter

 private:
  using Row = std::array<std::uint64_t, kWarpSize>;

  struct Cell {
    std::uint64_t bits = 0;
    Lanes assumed = 0;
    bool is_uniform = true;
  };

  Row& spread(Reg reg) {
    if (cells_[reg].is_uniform) lanes_[reg].fill(cells_[reg].bits);
    cells_[reg].is_uniform = false;
    return lanes_[reg];
  }

  std::vector<Cell> cells_;
  std::unique_ptr<Row[]> lanes_;  // of the registers that are not uniform
};

}  // namespace whyhang::barrier
