// Lowers PTX barriers and the warp operations that take a mask.

#include "analyzer/barrier/ir/shuffle.h"
#include "analyzer/barrier/read/ptx_statement.h"

namespace whyhang::barrier {
namespace {

void lower_block_barrier(Builder& builder, const PtxStatement& statement, PlaceId place) {
  Sync sync{.name = "barrier", .aligned = statement.name == "bar" || statement.has("aligned"), .place = place};
  if (statement.has("cluster")) {
    builder.sync(statement.has("wait") ? Sync::Kind::cluster_wait : Sync::Kind::cluster_arrive, place);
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

void lower_shuffle(Builder& builder, const PtxStatement& statement, Sync sync) {
  const ShuffleMode mode = statement.has("idx")    ? ShuffleMode::index
                           : statement.has("up")   ? ShuffleMode::up
                           : statement.has("down") ? ShuffleMode::down
                                                   : ShuffleMode::butterfly;
  const auto [source, is_valid] = source_of_shuffle(builder, mode, statement[2], statement[3]);
  sync.name = "shuffle";
  sync.exchange = Exchange::read_lane;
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
