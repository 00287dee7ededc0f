// Lowers what warps with roles synchronise by: mbarriers, the copies that report to them, wgmma and setmaxnreg.

#include "analyzer/barrier/read/ptx_statement.h"

namespace whyhang::barrier {
namespace {

using SyncKind = Sync::Kind;

void lower_mbarrier(Builder& builder, const PtxStatement& statement, PlaceId place) {
  const auto has = [&](std::string_view modifier) { return statement.has(modifier); };
  const Reg zero = builder.constant(0);
  const Reg one = builder.constant(1);
  if (has("init")) {
    builder.sync(SyncKind::mbarrier_init, place, {statement[1], kUndefined, statement[0]});
  } else if (has("arrive") || has("arrive_drop")) {
    const bool has_count = statement.operands.size() > 2 && !has("expect_tx");
    const Reg state =
        builder.sync(has("arrive") ? SyncKind::mbarrier_arrive : SyncKind::mbarrier_drop, place,
                     {has_count ? statement[2] : one, has("expect_tx") ? statement[2] : zero, statement[1]});
    builder.assign(statement[0], state);
  } else if (has("expect_tx")) {
    builder.sync(SyncKind::mbarrier_arrive, place, {zero, statement[1], statement[0]});
  } else if (has("complete_tx")) {
    builder.sync(SyncKind::mbarrier_copy, place, {kUndefined, statement[1], statement[0]});
  } else if (has("test_wait") || has("try_wait")) {
    const Reg parity =
        has("parity") ? statement[2] : builder.emit(Op::shift_right_unsigned, 64, statement[2], builder.constant(63));
    builder.assign(statement[0], builder.sync(SyncKind::mbarrier_test, place, {parity, kUndefined, statement[1]}));
  } else if (!has("inval")) {
    throw Unsupported("it uses an operation on an mbarrier that is not modelled");
  }
  if (has("multicast")) throw Unsupported("it uses an operation on an mbarrier that is not modelled");
}

// The mbarrier is the last address among the operands, and the mask of a multicast comes after any offsets.
void lower_reporting_copy(Builder& builder, const PtxStatement& statement, PlaceId place) {
  std::size_t mbarrier = 0;
  for (std::size_t index = 0; index < statement.operands.size(); ++index) {
    if (statement.operands[index].is_address) mbarrier = index;
  }
  const std::size_t mask =
      mbarrier + (std::ranges::any_of(statement.modifiers,
                                      [](std::string_view modifier) { return modifier.starts_with("im2col"); })
                      ? 2
                      : 1);
  Reg ranks = statement.has("multicast") ? statement[mask] : kUndefined;
  if (statement.name == "tcgen05" || statement.has("arrive")) {
    // Without `.noinc`, cp.async adds an arrival to the count and later makes it.
    if (statement.name == "tcgen05" || statement.has("noinc"))
      builder.sync(SyncKind::mbarrier_arrive, place,
                   {builder.constant(1), builder.constant(0), statement[mbarrier], ranks});
    return;
  }
  if (ranks != kUndefined && statement.whole_mnemonic.find("cta_group::2") != std::string_view::npos)
    ranks = builder.one_of_each_pair(ranks, statement[mbarrier]);
  Reg bytes = statement.has("tensor") ? kUndefined : statement[2];
  if (statement.name != "cp") {
    lower_ptx_memory_access(builder, statement);
    bytes = builder.constant(statement.elements_of(1).size() * statement.type().bits / 8);
  }
  builder.sync(SyncKind::mbarrier_copy, place, {kUndefined, bytes, statement[mbarrier], ranks});
}

}  // namespace

bool is_ptx_async(const PtxStatement& statement) {
  const std::string_view name = statement.name;
  return name == "mbarrier" || name == "setmaxnreg" || name == "clusterlaunchcontrol" ||
         (name == "wgmma" && statement.has("wait_group")) || statement.has("mbarrier");
}

void lower_ptx_async(Builder& builder, const PtxStatement& statement, PlaceId place) {
  const std::string_view name = statement.name;
  if (name == "mbarrier") {
    lower_mbarrier(builder, statement, place);
  } else if (name == "setmaxnreg") {
    builder.sync(SyncKind::set_registers, place, {statement[0]});
  } else if (name == "wgmma") {
    builder.wait_for_warpgroup(place);
  } else if (statement.has("try_cancel")) {
    builder.find_no_more_work(statement[0], statement[1], statement.has("multicast"), place);
  } else if (statement.has("query_cancel")) {
    for (const Reg answer : statement.elements_of(0)) builder.assign(answer, builder.constant(0));
  } else {
    lower_reporting_copy(builder, statement, place);
  }
}

}  // namespace whyhang::barrier
