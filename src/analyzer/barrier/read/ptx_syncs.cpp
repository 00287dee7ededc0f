// Lowers PTX barriers and the warp operations that take a mask.

#include "analyzer/barrier/read/ptx_statement.h"

namespace whyhang::barrier {
namespace {

constexpr std::uint64_t kClusterBarrierId = 16;  // just past those of a block

void lower_block_barrier(Builder& builder, const PtxStatement& statement, PlaceId place) {
  Sync sync{.name = "barrier", .aligned = statement.name == "bar" || statement.has("aligned"), .place = place};
  if (statement.has("cluster")) {
    if (!statement.has("wait")) return;
    sync.name = "cluster barrier";
    sync.aligned = false;
    sync.spans_cluster = true;
    builder.sync(sync, 32, {kUndefined, kUndefined, builder.constant(kClusterBarrierId)});
  } else if (statement.has("red")) {
    const std::size_t last = statement.operands.size() - 1;
    sync.exchange = Exchange::reduce;
    sync.combine = statement.has("popc") ? Op::add : combining_op_of(statement);
    const Reg vote = builder.emit(Op::zero_extend, 1, statement[last]);
    builder.assign(statement[0],
                   builder.sync(sync, 32, {vote, kUndefined, statement[1], last > 2 ? statement[2] : kUndefined}));
  } else {
    sync.waits = !statement.has("arrive");
    builder.sync(sync, 32, {kUndefined, kUndefined, statement[0], statement[1]});
  }
}

// The lane to read is computed as the PTX manual's pseudo-code for `shfl.sync` does.
void lower_shuffle(Builder& builder, const PtxStatement& statement, Sync sync) {
  const auto emit = [&](Op op, Reg a, Reg b) { return builder.emit(op, 32, a, b); };
  const Reg lanes = builder.constant(kWarpSize - 1);
  const Reg lane = builder.special(Special::lane_id);
  const Reg distance = emit(Op::bit_and, statement[2], lanes);
  const Reg segment_mask = emit(Op::bit_and, emit(Op::shift_right_unsigned, statement[3], builder.constant(8)), lanes);
  const Reg within_segment = emit(Op::bit_xor, segment_mask, lanes);
  const Reg first = emit(Op::bit_and, lane, segment_mask);
  const Reg limit = emit(Op::bit_or, first, emit(Op::bit_and, statement[3], within_segment));
  const bool goes_up = statement.has("up");
  const Reg wanted = statement.has("idx") ? emit(Op::bit_or, first, emit(Op::bit_and, distance, within_segment))
                                          : emit(goes_up                 ? Op::subtract
                                                 : statement.has("down") ? Op::add
                                                                         : Op::bit_xor,
                                                 lane, distance);
  const Reg is_valid = builder.emit_with(Op::compare_signed, 32, kEqual | (goes_up ? kGreater : kLess), wanted, limit);
  sync.name = "shuffle";
  sync.exchange = Exchange::read_lane;
  // CUDA's broadcasts never exceed the limit, and without the test they are seen to be uniform.
  const Reg source = statement.has("idx") ? wanted : builder.select(is_valid, wanted, lane);
  builder.assign(statement[0], builder.sync(sync, 32, {statement[1], source, statement[4]}));
  if (statement.elements_of(0).size() > 1) builder.assign(statement.elements_of(0)[1], is_valid);
}

void lower_warp_operation(Builder& builder, const PtxStatement& statement, PlaceId place) {
  Sync sync{.scope = Scope::warp, .name = "warp barrier", .aligned = false, .place = place};
  const Reg mask = statement[statement.operands.size() - 1];
  if (statement.name == "shfl") return lower_shuffle(builder, statement, sync);
  if (statement.name == "bar" || statement.name == "elect") {
    builder.sync(sync, 32, {kUndefined, kUndefined, mask});
    if (statement.name == "bar" || statement.elements_of(0).size() < 2) return;
    const Reg leader = builder.emit(Op::leading_zeros, 32, builder.emit(Op::reverse_bits, 32, mask));
    builder.assign(statement[0], leader);
    builder.assign(statement.elements_of(0)[1], builder.equal(32, leader, builder.special(Special::lane_id)));
    return;
  }
  unsigned width = std::min(statement.type().bits, 64U);
  if (statement.name == "vote") {
    sync.name = "warp vote";
    sync.exchange = statement.has("ballot") ? Exchange::ballot
                    : statement.has("uni")  ? Exchange::opaque
                                            : Exchange::reduce;
    sync.combine = statement.has("all") ? Op::bit_and : Op::bit_or;
    width = 1;
  } else if (statement.name == "match") {
    sync.name = "warp match";
    sync.exchange = statement.has("any") ? Exchange::match : Exchange::opaque;
  } else {
    sync.name = "warp reduction";
    sync.combine = combining_op_of(statement);
    sync.exchange = is_computable(sync.combine) ? Exchange::reduce : Exchange::opaque;
  }
  const Reg result = builder.sync(sync, width, {statement[1], kUndefined, mask});
  for (const Reg target : statement.elements_of(0)) builder.assign(target, result);
}

}  // namespace

bool is_ptx_sync(const PtxStatement& statement) {
  const std::string_view name = statement.name;
  if (name == "bar" || name == "barrier") return true;
  return (name == "shfl" || name == "vote" || name == "match" || name == "redux" || name == "elect") &&
         statement.has("sync");
}

void lower_ptx_sync(Builder& builder, const PtxStatement& statement, PlaceId place) {
  if (statement.name == "barrier" || (statement.name == "bar" && !statement.has("warp"))) {
    lower_block_barrier(builder, statement, place);
  } else {
    lower_warp_operation(builder, statement, place);
  }
}

}  // namespace whyhang::barrier
