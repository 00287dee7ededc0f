// What a reader writes a kernel with. Registers may be assigned any number of times; prepare() makes SSA of that.
#pragma once

#include <span>
#include <unordered_map>

#include "analyzer/barrier/ir/ir.h"

namespace whyhang::barrier {

// It may be jumped to before it is defined.
struct Label {
  BlockId block = 0;
  bool is_defined = false;
};

// Its methods throw Unsupported when the kernel grows too large.
class Builder {
 public:
  explicit Builder(Language language);

  Kernel& kernel() { return kernel_; }

  Reg new_registers(std::uint64_t count = 1);
  Reg constant(std::uint64_t value);
  // Returns a constant with the object's address.
  Reg new_object(Space space, std::uint64_t bytes);
  Reg new_parameter(std::uint64_t bytes, bool is_structure);
  PlaceId new_place(const Place& place);

  Reg emit(Instruction instruction);
  Reg emit(Op op, unsigned width, Reg a, Reg b = kUndefined, Reg c = kUndefined);
  Reg emit_with(Op op, unsigned width, std::uint32_t detail, Reg a, Reg b = kUndefined);
  void assign(Reg target, Reg value);
  Reg select(Reg condition, Reg if_true, Reg if_false) { return emit(Op::select, 64, condition, if_true, if_false); }
  Reg negate(Reg condition) { return emit(Op::bit_xor, 1, condition, constant(1)); }
  Reg equal(unsigned width, Reg a, Reg b) { return emit_with(Op::compare_unsigned, width, kEqual, a, b); }
  Reg offset(Reg address, std::uint64_t bytes);
  Reg special(Special which, unsigned axis = 0);
  // The lanes below, at or above a thread's own: any of kLess, kEqual and kGreater.
  Reg lane_mask(std::uint32_t relations);
  Reg opaque(std::span<const Reg> inputs);
  // `flags` are kRealLoad and kVolatileLoad.
  Reg load(Reg address, unsigned width, std::uint32_t flags, Space space = Space::any);
  void store(Reg address, Reg value, unsigned width, Space space = Space::any);
  Reg atomic(Op combine, unsigned width, Reg address, Reg value, Reg expected, Space space = Space::any);
  Reg sync(const Sync& sync, unsigned width, std::array<Reg, 4> inputs);
  // One of those at which each thread acts alone.
  Reg sync(Sync::Kind kind, PlaceId place, std::array<Reg, 4> inputs = {});
  void wait_for_warpgroup(PlaceId place);
  // A cluster may ask to take over the work of one that has not begun. In a replay it is always told that there is
  // none.
  void find_no_more_work(Reg answer, Reg mbarrier, bool tells_whole_cluster, PlaceId place);
  // A copy for pairs of blocks reports to that block of each pair which is as odd or even as its mbarrier's.
  Reg one_of_each_pair(Reg ranks, Reg mbarrier);
  Reg blocks_in_cluster();

  BlockId new_block();
  BlockId block_of(Label& label) { return label.block != 0 ? label.block : label.block = new_block(); }
  BlockId current_block() const { return current_; }
  void enter(BlockId block) { current_ = block; }
  // These end the current block. What is emitted before the next enter() cannot be reached.
  void jump(BlockId target);
  void branch(Reg condition, BlockId if_true, BlockId if_false, PlaceId place);
  void end(Ending ending);

 private:
  void count_instruction();

  Kernel kernel_;
  BlockId current_ = 0;
  std::size_t instructions_ = 0;
  std::unordered_map<std::uint64_t, Reg> constants_;
  std::array<std::uint64_t, 5> used_bytes_{};  // of each space
};

}  // namespace whyhang::barrier
