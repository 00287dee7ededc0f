#pragma once

#include "analyzer/barrier/ir/builder.h"

namespace whyhang::barrier {

enum class ShuffleMode : std::uint8_t { index, up, down, butterfly };

struct ShuffleSource {
  Reg lane = kUndefined;
  Reg is_valid = kUndefined;
};

// As the PTX manual's pseudo-code for `shfl.sync` computes it.
inline ShuffleSource source_of_shuffle(Builder& builder, ShuffleMode mode, Reg distance_or_index, Reg bounds) {
  const auto emit = [&](Op op, Reg a, Reg b) { return builder.emit(op, 32, a, b); };
  const Reg lanes = builder.constant(kWarpSize - 1);
  const Reg lane = builder.special(Special::lane_id);
  const Reg distance = emit(Op::bit_and, distance_or_index, lanes);
  const Reg segment_mask = emit(Op::bit_and, emit(Op::shift_right_unsigned, bounds, builder.constant(8)), lanes);
  const Reg within_segment = emit(Op::bit_xor, segment_mask, lanes);
  const Reg first = emit(Op::bit_and, lane, segment_mask);
  const Reg limit = emit(Op::bit_or, first, emit(Op::bit_and, bounds, within_segment));
  const bool goes_up = mode == ShuffleMode::up;
  const Reg wanted = mode == ShuffleMode::index ? emit(Op::bit_or, first, emit(Op::bit_and, distance, within_segment))
                                                : emit(goes_up                     ? Op::subtract
                                                       : mode == ShuffleMode::down ? Op::add
                                                                                   : Op::bit_xor,
                                                       lane, distance);
  const Reg is_valid = builder.emit_with(Op::compare_signed, 32, kEqual | (goes_up ? kGreater : kLess), wanted, limit);
  // CUDA's broadcasts never exceed the limit, and without the test they are seen to be uniform.
  return {mode == ShuffleMode::index ? wanted : builder.select(is_valid, wanted, lane), is_valid};
}

}  // namespace whyhang::barrier
