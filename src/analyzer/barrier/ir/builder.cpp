#include "analyzer/barrier/ir/builder.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kMaxInstructions = 2'000'000;
constexpr std::size_t kMaxRegisters = 4'000'000;
constexpr std::size_t kMaxBlocks = 200'000;
constexpr std::uint64_t kGlobalObjectStride = 1ULL << 32U;

[[noreturn]] void give_up_on_size() { throw Unsupported("it is too large once its calls are inlined"); }

}  // namespace

Builder::Builder(Language language) {
  kernel_.language = language;
  new_block();
}

void Builder::count_instruction() {
  if (++instructions_ > kMaxInstructions) give_up_on_size();
}

Reg Builder::new_registers(std::uint64_t count) {
  const std::size_t first = kernel_.registers.size();
  if (count > kMaxRegisters - first) give_up_on_size();
  kernel_.registers.resize(first + count);
  return static_cast<Reg>(first);
}

Reg Builder::constant(std::uint64_t value) {
  Reg& known = constants_[value];
  if (known == kUndefined) {
    known = new_registers();
    kernel_.registers[known] = {.is_constant = true, .value = value};
  }
  return known;
}

Reg Builder::new_object(Space space, std::uint64_t bytes) {
  const auto id = static_cast<ObjectId>(kernel_.objects.size());
  std::uint64_t& used = used_bytes_.at(static_cast<std::size_t>(space));
  const std::uint64_t address = space == Space::global ? id * kGlobalObjectStride : base_of(space) + used;
  if (space != Space::global) {
    if (bytes >= kSpaceBytes || used + bytes >= kSpaceBytes) throw Unsupported("its variables are too large");
    used += (bytes + 16) / 16 * 16;
  }
  kernel_.objects.push_back({space, address, bytes});
  const Reg pointer = new_registers();
  kernel_.registers[pointer] = {.is_constant = true, .object = id, .value = address};
  return pointer;
}

Reg Builder::new_parameter(std::uint64_t bytes, bool is_structure) {
  const Reg address = new_object(Space::parameter, bytes);
  kernel_.parameters.push_back({.object = kernel_.registers[address].object, .is_structure = is_structure});
  return address;
}

PlaceId Builder::new_place(const Place& place) {
  count_instruction();
  kernel_.places.push_back(place);
  return static_cast<PlaceId>(kernel_.places.size() - 1);
}

Reg Builder::emit(Instruction instruction) {
  count_instruction();
  if (instruction.result == kUndefined) instruction.result = new_registers();
  kernel_.blocks[current_].code.push_back(instruction);
  return instruction.result;
}

Reg Builder::emit(Op op, unsigned width, Reg a, Reg b, Reg c) {
  return emit({.op = op, .width = static_cast<std::uint8_t>(width), .inputs = {a, b, c}});
}

Reg Builder::emit_with(Op op, unsigned width, std::uint32_t detail, Reg a, Reg b) {
  return emit({.op = op, .width = static_cast<std::uint8_t>(width), .detail = detail, .inputs = {a, b}});
}

void Builder::assign(Reg target, Reg value) {
  if (target != kUndefined && !kernel_.registers[target].is_constant) {
    emit({.op = Op::copy, .result = target, .inputs = {value}});
  }
}

Reg Builder::offset(Reg address, std::uint64_t bytes) {
  return bytes == 0 ? address : emit(Op::add, 64, address, constant(bytes));
}

Reg Builder::special(Special which, unsigned axis) {
  return emit_with(Op::special, 64, static_cast<std::uint32_t>(which), constant(axis));
}

Reg Builder::lane_mask(std::uint32_t relations) {
  const Reg own = emit(Op::shift_left, 32, constant(1), special(Special::lane_id));
  if (relations == kEqual) return own;
  Reg lower = emit(Op::subtract, 32, own, constant(1));
  if (relations == (kLess | kEqual) || relations == kGreater) lower = emit(Op::bit_or, 32, lower, own);
  return (relations & kLess) != 0 ? lower : emit(Op::bit_xor, 32, lower, constant(~0ULL));
}

Reg Builder::opaque(std::span<const Reg> inputs) {
  Reg result = kUndefined;
  std::size_t index = 0;
  do {
    Instruction step{.op = Op::opaque, .inputs = {result}};
    for (std::size_t slot = 1; slot < step.inputs.size() && index < inputs.size(); ++slot) {
      step.inputs[slot] = inputs[index++];
    }
    result = emit(step);
  } while (index < inputs.size());
  return result;
}

Reg Builder::load(Reg address, unsigned width, std::uint32_t flags, Space space) {
  return emit({Op::load, static_cast<std::uint8_t>(width), space, flags, kUndefined, {address}});
}

void Builder::store(Reg address, Reg value, unsigned width, Space space) {
  emit({Op::store, static_cast<std::uint8_t>(width), space, 0, kUndefined, {address, value}});
}

Reg Builder::atomic(Op combine, unsigned width, Reg address, Reg value, Reg expected, Space space) {
  const auto detail = static_cast<std::uint32_t>(combine);
  return emit({Op::atomic, static_cast<std::uint8_t>(width), space, detail, kUndefined, {address, value, expected}});
}

Reg Builder::sync(const Sync& sync, unsigned width, std::array<Reg, 4> inputs) {
  const auto id = static_cast<SyncId>(kernel_.syncs.size());
  kernel_.syncs.push_back(sync);
  return emit({.op = Op::sync, .width = static_cast<std::uint8_t>(width), .detail = id, .inputs = inputs});
}

Reg Builder::sync(Sync::Kind kind, PlaceId place, std::array<Reg, 4> inputs) {
  using enum Sync::Kind;
  const bool spans_cluster = kind == cluster_arrive || kind == cluster_wait;
  const Sync alone{.scope = spans_cluster ? Scope::cluster : Scope::block,
                   .name = spans_cluster           ? "cluster barrier"
                           : kind == set_registers ? "setmaxnreg"
                           : kind == mbarrier_init ? "mbarrier.init"
                                                   : "mbarrier",
                   .aligned = false,
                   .waits = kind == cluster_wait || kind == mbarrier_test || kind == set_registers,
                   .place = place,
                   .kind = kind};
  WHYHANG_ASSERT(alone.is_per_thread());
  return sync(alone, 64, inputs);
}

void Builder::wait_for_warpgroup(PlaceId place) {
  constexpr std::uint64_t kFirstId = 16;  // just past those of a block's own barriers
  constexpr std::uint64_t kWarps = 4;
  const Reg group = emit(Op::divide_unsigned, 32, special(Special::warp_id), constant(kWarps));
  sync({.name = "wait for wgmma", .aligned = false, .place = place, .kind = Sync::Kind::warpgroup}, 32,
       {kUndefined, kUndefined, emit(Op::add, 32, group, constant(kFirstId)), constant(kWarps * kWarpSize)});
}

void Builder::find_no_more_work(Reg answer, Reg mbarrier, bool tells_whole_cluster, PlaceId place) {
  constexpr std::uint64_t kAnswerBytes = 16;
  const Reg offset_alone = emit(Op::bit_and, 32, answer, constant(~kRankBits));
  for (std::uint64_t rank = 0; rank < (tells_whole_cluster ? kMaxClusterBlocks : 1); ++rank) {
    const Reg address = tells_whole_cluster ? offset(offset_alone, rank << kRankShift) : answer;
    for (const std::uint64_t half : {0, 8}) store(offset(address, half), constant(0), 64, Space::shared);
  }
  const Reg all = emit(Op::subtract, 32, emit(Op::shift_left, 32, constant(1), blocks_in_cluster()), constant(1));
  sync(Sync::Kind::mbarrier_copy, place,
       {kUndefined, constant(kAnswerBytes), mbarrier, tells_whole_cluster ? all : kUndefined});
}

Reg Builder::one_of_each_pair(Reg ranks, Reg mbarrier) {
  const Reg either = emit(Op::bit_or, 16, ranks, emit(Op::shift_right_unsigned, 16, ranks, constant(1)));
  const Reg is_odd = emit(Op::zero_extend, 1, emit(Op::shift_right_unsigned, 32, mbarrier, constant(kRankShift)));
  return emit(Op::shift_left, 32, emit(Op::bit_and, 32, either, constant(0x5555)), is_odd);
}

Reg Builder::blocks_in_cluster() {
  const Reg layer = emit(Op::multiply, 32, special(Special::cluster_size, 0), special(Special::cluster_size, 1));
  return emit(Op::multiply, 32, layer, special(Special::cluster_size, 2));
}

BlockId Builder::new_block() {
  if (kernel_.blocks.size() >= kMaxBlocks) give_up_on_size();
  kernel_.blocks.emplace_back();
  return static_cast<BlockId>(kernel_.blocks.size() - 1);
}

void Builder::jump(BlockId target) {
  kernel_.blocks[current_].next[0] = target;
  end(Ending::jump);
}

void Builder::branch(Reg condition, BlockId if_true, BlockId if_false, PlaceId place) {
  Block& block = kernel_.blocks[current_];
  block.condition = condition;
  block.next = {if_true, if_false};
  block.place = place;
  end(Ending::branch);
}

void Builder::end(Ending ending) {
  kernel_.blocks[current_].ending = ending;
  current_ = new_block();
}

}  // namespace whyhang::barrier
