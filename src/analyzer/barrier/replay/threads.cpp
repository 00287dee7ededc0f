// Every value is concrete, so the threads' paths are consistent with each other whatever was guessed. A mark follows
// the guesses through the values, and tells afterwards whether a parting of ways was a fact or only a possibility.

#include "analyzer/barrier/replay/threads.h"

#include <algorithm>

#include "analyzer/barrier/ir/arithmetic.h"

namespace whyhang::barrier {
namespace {

constexpr int kBlocksPerTurn = 4096;  // a thread may be spinning on what another has yet to write
constexpr std::uint32_t kMaxUnsureBranches = 64;
constexpr std::uint32_t kMaxTripsOnGuess = 8;
constexpr std::int64_t kStepsPerAccess = 3;
constexpr int kLanesPerStep = 4;                   // of an instruction that is not uniform
constexpr std::size_t kMaxWrittenWords = 1 << 20;  // each takes some 50 bytes here

constexpr std::uint8_t kLoadedFact = 1;
constexpr std::uint8_t kLoadedGuess = 2;

bool has_decision(const Slice& slice, BlockId id) {
  return slice.blocks[id].ending == Ending::branch && slice.stakes[id] != Stake::values;
}

// An operand that is sure can settle the result alone.
bool rests_on_guess(const Instruction& instruction, Value a, Value b, Value c) {
  const auto is_surely = [&](Value value, std::uint64_t bits) {
    return !value.is_assumed && low_bits(value.bits ^ bits, instruction.width) == 0;
  };
  switch (instruction.op) {
    case Op::select: return a.is_assumed || ((a.bits & 1U) != 0 ? b : c).is_assumed;
    case Op::bit_and:
    case Op::multiply: return !is_surely(a, 0) && !is_surely(b, 0);
    case Op::bit_or: return !is_surely(a, ~0ULL) && !is_surely(b, ~0ULL);
    default: return true;
  }
}

std::int64_t steps_for(Lanes lanes) { return 1 + (std::popcount(lanes) / kLanesPerStep); }

// The commonest operations get a loop of their own.
void compute_lanes(const Instruction& instruction, Lanes lanes, Registers::View a, Registers::View b, Registers::View c,
                   LaneValues& result) {
  const auto each = [&](const auto& operation) {
    for_each_lane(lanes, [&](unsigned lane) { result.bits[lane] = operation(a[lane], b[lane], c[lane]); });
  };
  const std::uint64_t mask = low_bits(~0ULL, instruction.width);
  switch (instruction.op) {
    case Op::add: return each([&](auto x, auto y, auto) { return (x + y) & mask; });
    case Op::subtract: return each([&](auto x, auto y, auto) { return (x - y) & mask; });
    case Op::multiply: return each([&](auto x, auto y, auto) { return (x * y) & mask; });
    case Op::bit_and: return each([&](auto x, auto y, auto) { return x & y & mask; });
    case Op::bit_or: return each([&](auto x, auto y, auto) { return (x | y) & mask; });
    case Op::bit_xor: return each([&](auto x, auto y, auto) { return (x ^ y) & mask; });
    case Op::select: return each([&](auto x, auto y, auto z) { return (x & 1U) != 0 ? y : z; });
    default:
      return each([&](auto x, auto y, auto z) {
        return compute(instruction.op, instruction.width, instruction.detail, x, y, z);
      });
  }
}

Lanes lanes_on_guess(const Instruction& instruction, Lanes lanes, Registers::View a, Registers::View b,
                     Registers::View c) {
  Lanes assumed = (a.assumed | b.assumed | c.assumed) & lanes;
  const Op op = instruction.op;
  if (op != Op::select && op != Op::bit_and && op != Op::multiply && op != Op::bit_or) return assumed;
  for_each_lane(assumed & ~(a.assumed & b.assumed), [&](unsigned lane) {
    if (!rests_on_guess(instruction, a.at(lane), b.at(lane), c.at(lane))) assumed &= ~(1U << lane);
  });
  return assumed;
}

}  // namespace

std::uint64_t Threads::cost_of(const Slice& slice, const Setting& setting) {
  std::uint64_t decisions = 0;
  for (BlockId id = 0; id < slice.blocks.size(); ++id) decisions += has_decision(slice, id) ? 1 : 0;
  return (volume_of(setting.block) * (slice.registers.size() / 16 + decisions) / 4) + slice.blocks.size();
}

Threads::Threads(const Slice& slice, const Setting& setting, const Seat& seat, Commons& commons)
    : slice_(slice),
      setting_(setting),
      seat_(seat),
      commons_(commons),
      steps_left_(commons.steps_left),
      threads_(volume_of(setting.block)),
      decision_index_(slice.blocks.size()) {
  std::vector<Value> initial;
  initial.reserve(slice.registers.size());
  for (const Register& reg : slice.registers) {
    const bool is_shared = slice.kernel.objects[reg.object].space == Space::shared && !slice.kernel.is_machine_code;
    initial.push_back({reg.value + (is_shared ? std::uint64_t{seat.rank} << kRankShift : 0), !reg.is_constant});
  }
  initial[kUndefined] = {};
  for (std::uint32_t first = 0; first < size(); first += kWarpSize)
    registers_.emplace_back(initial, low_bits(~0U, size() - first));
  unsure_.resize(registers_.size());
  for (BlockId id = 0; id < slice.blocks.size(); ++id) {
    if (has_decision(slice, id)) decision_index_[id] = decisions_per_thread_++;
    first_instruction_.push_back(kinds_loaded_.size());
    kinds_loaded_.resize(kinds_loaded_.size() + slice.blocks[id].code.size());
  }
  decisions_.resize(std::size_t{decisions_per_thread_} * size());
}

Value Threads::input_of(std::uint32_t thread, SyncInput input) const {
  return registers_[thread / kWarpSize][sync_of(thread).inputs[input]].at(thread % kWarpSize);
}

void Threads::release(std::uint32_t thread, Value result) {
  WHYHANG_ASSERT(state_of(thread) == State::waiting);
  if (sync_of(thread).result != kUndefined)
    registers_[thread / kWarpSize].set(sync_of(thread).result, thread % kWarpSize, result);
  threads_[thread].state = State::running;
}

Decision Threads::decision_of(std::uint32_t thread, BlockId branch) const {
  return decisions_[(std::size_t{thread} * decisions_per_thread_) + decision_index_[branch]];
}

bool Threads::knows_part_of_an_array() const {
  return std::ranges::count(kinds_loaded_, kLoadedFact | kLoadedGuess) > 0;
}

Value Threads::special(std::uint32_t thread, Special which, std::uint64_t axis) const {
  switch (which) {
    case Special::thread_id: return {position_in(setting_.block, thread)[axis]};
    case Special::block_size: return {setting_.block[axis]};
    case Special::block_id: return {seat_.block_id[axis]};
    case Special::grid_size: return {setting_.grid[axis]};
    case Special::lane_id: return {thread % setting_.warp_size};
    case Special::warp_id: return {thread / setting_.warp_size};
    case Special::warp_size: return {setting_.warp_size};
    case Special::cluster_size: return {cluster_of(setting_)[axis], setting_.cluster == Dimensions{}};
    case Special::rank_in_cluster: return {seat_.rank};
    case Special::unknown_of_thread: return guess_value(setting_.guess, thread);
    default: return guess_value(setting_.guess, seat_.block_id[0]);
  }
}

Memory::Owner Threads::owner_of(std::uint32_t thread) const {
  return {(seat_.index * size()) + thread, seat_.index - seat_.rank};
}

Value Threads::load(std::uint32_t thread, const Instruction& instruction, Value address, unsigned bytes) {
  const std::uint32_t flags = instruction.op == Op::load ? instruction.detail : 0;
  const bool is_global = space_of(address.bits) == Space::global;
  const bool is_volatile = instruction.op == Op::atomic || (flags & kVolatileLoad) != 0;
  if (is_global && is_volatile && commons_.is_whole_grid && !commons_.memory.is_written({}, address.bits)) {
    commons_.has_assumed_zero = true;
    return {0, address.is_assumed};
  }
  Value value = commons_.memory.load(owner_of(thread), address.bits, bytes, setting_.guess, (flags & kRealLoad) != 0);
  const bool others_write = instruction.op == Op::atomic || slice_.reads_what_other_blocks_write ||
                            (is_volatile && slice_.has_spin_on_other_blocks);
  value.is_assumed |= address.is_assumed || (is_global && others_write && !commons_.is_whole_grid);
  return value;
}

void Threads::load(const Path& path, const Instruction& instruction, LaneValues& result) {
  const Registers::View address = registers_of(path)[instruction.inputs[0]];
  const auto load_one = [&](unsigned lane) {
    steps_left_ -= kStepsPerAccess;
    return load(path.first + lane, instruction, {address[lane]}, instruction.width / 8);
  };
  if (address.lane_mask == 0 && commons_.memory.is_common(address[0])) {
    result.set_all(load_one(0));
  } else {
    for_each_lane(path.lanes, [&](unsigned lane) {
      const Value value = load_one(lane);
      result.bits[lane] = value.bits;
      result.assumed |= value.is_assumed ? 1U << lane : 0;
    });
  }
  result.assumed = (result.assumed | address.assumed) & path.lanes;
  std::uint8_t& kinds = kinds_loaded_[first_instruction_[path.block] + path.next_instruction - 1];
  if (result.assumed != 0) kinds |= kLoadedGuess;
  if (result.assumed != path.lanes) kinds |= kLoadedFact;
}

Value Threads::write_memory(std::uint32_t thread, const Instruction& instruction) {
  const auto input = [&](std::size_t index) {
    return registers_[thread / kWarpSize][instruction.inputs[index]].at(thread % kWarpSize);
  };
  const auto [address, operand, third] = std::array{input(0), input(1), input(2)};
  const unsigned bytes = instruction.width / 8;
  const Value guard = instruction.inputs[kGuard] == kUndefined ? Value{1} : input(kGuard);
  const auto load = [&](Value from, unsigned size) { return this->load(thread, instruction, from, size); };
  const auto store = [&, unsure = address.is_assumed || guard.is_assumed || is_unsure(thread)](
                         std::uint64_t to, unsigned size, Value value) {
    if ((guard.bits & 1U) == 0) value = load({to}, size);
    commons_.memory.store(owner_of(thread), to, size, {value.bits, value.is_assumed || unsure});
    if (commons_.memory.written_words() > kMaxWrittenWords) steps_left_ = std::min<std::int64_t>(steps_left_, 0);
  };
  if ((guard.bits & 1U) == 0 && !guard.is_assumed) return {};
  steps_left_ -= kStepsPerAccess;
  if (instruction.op == Op::store) {
    store(address.bits, bytes, operand);
  } else if (instruction.op == Op::copy_memory) {
    // A word may be part padding, and what is known of it must stay so.
    for (std::uint64_t done = 0; done < third.bits && steps_left_ > 0; steps_left_ -= 2 * kStepsPerAccess) {
      const Value from{operand.bits + done, operand.is_assumed};
      const auto size = static_cast<unsigned>(std::min<std::uint64_t>(8, third.bits - done));
      const Value whole = load(from, size);
      store(address.bits + done, size, whole);
      for (unsigned byte = 0; whole.is_assumed && byte < size; ++byte) {
        const Value part = load({from.bits + byte, from.is_assumed}, 1);
        if (!part.is_assumed) store(address.bits + done + byte, 1, part);
      }
      done += size;
    }
  } else {
    const Value old = load(address, bytes);
    const auto combine = static_cast<Op>(instruction.detail);
    Value updated{operand.bits, old.is_assumed || operand.is_assumed || third.is_assumed || combine == Op::opaque};
    if (combine == Op::select) {
      if (low_bits(old.bits ^ third.bits, instruction.width) != 0) updated.bits = old.bits;
    } else if (combine != Op::copy && is_computable(combine)) {
      updated.bits = compute(combine, instruction.width, 0, old.bits, operand.bits);
    }
    commons_.changes += low_bits(updated.bits ^ old.bits, instruction.width) != 0 ? 1 : 0;
    store(address.bits, bytes, updated);
    return old;
  }
  return {};
}

void Threads::execute(const Path& path, const Instruction& instruction) {
  Registers& registers = registers_of(path);
  const Registers::View a = registers[instruction.inputs[0]];
  const Registers::View b = registers[instruction.inputs[1]];
  const Registers::View c = registers[instruction.inputs[2]];
  LaneValues result;
  const auto each = [&](const auto& value_of) {
    for_each_lane(path.lanes, [&](unsigned lane) {
      const Value value = value_of(lane);
      result.bits[lane] = value.bits;
      result.assumed |= value.is_assumed ? 1U << lane : 0;
    });
  };
  if (is_computable(instruction.op)) {
    result.is_uniform = (a.lane_mask | b.lane_mask | c.lane_mask) == 0;
    if (result.is_uniform) {
      result.bits[0] = compute(instruction.op, instruction.width, instruction.detail, a[0], b[0], c[0]);
    } else {
      compute_lanes(instruction, path.lanes, a, b, c, result);
    }
    result.assumed = lanes_on_guess(instruction, path.lanes, a, b, c);
  } else if (instruction.op == Op::opaque) {
    // A sum, so that the lanes of a butterfly reduction still agree.
    const Registers::View d = registers[instruction.inputs[3]];
    const auto guess = [&](unsigned lane) {
      return guess_value(setting_.guess, a[lane] + b[lane] + c[lane] + d[lane]);
    };
    setting_.guess == Guess::varied ? each(guess) : result.set_all(guess(std::countr_zero(path.lanes)));
  } else if (instruction.op == Op::special) {
    each([&](unsigned lane) { return special(path.first + lane, static_cast<Special>(instruction.detail), a[lane]); });
  } else if (instruction.op == Op::require) {
    for_each_lane(path.lanes & ~a.assumed & ~unsure_[path.first / kWarpSize],
                  [&](unsigned lane) { has_trapped_ |= (a[lane] & 1U) != instruction.detail; });
    return;
  } else if (instruction.op == Op::load) {
    load(path, instruction, result);
  } else {
    each([&](unsigned lane) { return write_memory(path.first + lane, instruction); });
  }
  steps_left_ -= result.is_uniform ? 1 : steps_for(path.lanes);
  registers.set(instruction.result, path.lanes, result);
}

void Threads::add_path(const Path& path) {
  const auto place_of = [](const Path& one) { return std::pair(one.block, one.next_instruction); };
  const auto at = std::ranges::lower_bound(paths_, place_of(path), std::greater(), place_of);
  if (at != paths_.end() && place_of(*at) == place_of(path)) {
    at->lanes |= path.lanes;
  } else {
    paths_.insert(at, path);
  }
}

void Threads::enter(const Path& path, BlockId target) {
  const Block& block = slice_.blocks[target];
  Registers& registers = registers_of(path);
  Lanes& unsure = unsure_[path.first / kWarpSize];
  const auto edge = std::ranges::find(block.predecessors, path.block);
  if (phi_values_.size() < block.phis.size()) phi_values_.resize(block.phis.size());
  for (std::size_t index = 0; index < block.phis.size(); ++index) {
    const Phi& phi = block.phis[index];
    LaneValues& values = phi_values_[index];
    if (edge == block.predecessors.end()) {
      values.set_all(guess_value(setting_.guess, 0));
      continue;
    }
    const Registers::View input = registers[phi.inputs[edge - block.predecessors.begin()]];
    const Registers::View old = registers[phi.result];
    values.is_uniform = input.lane_mask == 0;
    values.assumed = input.assumed | unsure;
    const Lanes differing = (input.lane_mask | old.lane_mask) == 0 ? 1 : path.lanes;
    for_each_lane(differing, [&](unsigned lane) {
      commons_.changes += (values.bits[lane & input.lane_mask] = input[lane]) != old[lane] ? 1 : 0;
    });
    steps_left_ -= steps_for(differing);
  }
  for (std::size_t index = 0; index < block.phis.size(); ++index)
    registers.set(block.phis[index].result, path.lanes, phi_values_[index]);
  --steps_left_;
  for_each_lane(path.lanes & unsure, [&](unsigned lane) {
    if (threads_[path.first + lane].unsure_until == target) unsure &= ~(1U << lane);
  });
  add_path({path.first, path.lanes, target});
}

BlockId Threads::choose_side(std::uint32_t thread, BlockId id, Value condition) {
  Thread& own = threads_[thread];
  const Block& block = slice_.blocks[id];
  bool is_taken = (condition.bits & 1U) != 0;
  const Stake stake = slice_.stakes[id];
  if (stake != Stake::values) {
    Decision& decision = decisions_[(std::size_t{thread} * decisions_per_thread_) + decision_index_[id]];
    // A loop that polls memory, such as a scan's look-back, ends when another block writes. Here that is after a while.
    decision.streak = condition.is_assumed && is_taken == decision.was_taken ? decision.streak + 1 : 0;
    if (decision.streak >= kMaxTripsOnGuess && std::ranges::count(slice_.control.deciders[id], id) > 0) {
      is_taken = !is_taken;
      has_cut_loop_short_ = true;
      decision.streak = 0;
    }
    ++(is_taken ? decision.times_taken : decision.times_not_taken);
    decision.time = ++own.decisions;
    decision.was_taken = is_taken;
    decision.was_assumed = condition.is_assumed;
    has_assumed_ |= condition.is_assumed;
  }
  has_guessed_ |= condition.is_assumed;
  if (!condition.is_assumed || stake == Stake::barrier) return block.next[is_taken ? 0 : 1];
  const BlockId rejoin = slice_.control.rejoin[id];
  if (!is_unsure(thread)) {
    unsure_[thread / kWarpSize] |= 1U << (thread % kWarpSize);
    own.unsure_until = rejoin;
    own.unsure_branches = 0;
  }
  // A loop on guesses need never end. With no sync in it, its results are as good as any other guess.
  if (stake == Stake::values && ++own.unsure_branches > kMaxUnsureBranches && rejoin < slice_.blocks.size()) {
    return rejoin;
  }
  return block.next[is_taken ? 0 : 1];
}

void Threads::branch(const Path& path) {
  const Block& block = slice_.blocks[path.block];
  const Registers::View condition = registers_of(path)[block.condition];
  const std::array targets{block.next[0], block.next[1], slice_.control.rejoin[path.block]};
  std::array<Lanes, targets.size()> lanes{};
  for_each_lane(path.lanes, [&](unsigned lane) {
    const BlockId target = choose_side(path.first + lane, path.block, condition.at(lane));
    lanes[target == targets[0] ? 0 : target == targets[1] ? 1 : 2] |= 1U << lane;
  });
  steps_left_ -= 2 * steps_for(path.lanes);
  for (std::size_t side = 0; side < targets.size(); ++side) {
    if (lanes[side] != 0) enter({path.first, lanes[side], path.block}, targets[side]);
  }
}

void Threads::stop(const Path& path, State state, const Instruction* sync) {
  for_each_lane(path.lanes, [&](unsigned lane) {
    Thread& own = threads_[path.first + lane];
    own.state = state;
    own.block = path.block;
    own.next_instruction = path.next_instruction;
    own.sync = sync;
  });
  steps_left_ -= kStepsPerAccess * std::popcount(path.lanes);
  if (state != State::exited) return;
  registers_of(path).living &= ~path.lanes;
  ++commons_.changes;
}

void Threads::run_block(Path path) {
  const Block& block = slice_.blocks[path.block];
  while (path.next_instruction < block.code.size()) {
    const Instruction& instruction = block.code[path.next_instruction++];
    if (instruction.op == Op::sync) return stop(path, State::waiting, &instruction);
    execute(path, instruction);
  }
  switch (block.ending) {
    case Ending::jump: enter(path, block.next[0]); break;
    case Ending::branch: branch(path); break;
    case Ending::trap: has_trapped_ = true; [[fallthrough]];
    case Ending::leave: stop(path, State::exited);
  }
}

// Blocks are in reverse post-order, so running the earliest path first lets it catch up with the others.
bool Threads::run(std::uint32_t first, std::uint32_t count) {
  bool any = false;
  for (std::uint32_t thread = first; thread < first + count; ++thread) {
    const Thread& own = threads_[thread];
    const unsigned lane = thread % kWarpSize;
    if (own.state == State::running) add_path({thread - lane, 1U << lane, own.block, own.next_instruction});
    if (lane + 1 < kWarpSize && thread + 1 < first + count) continue;
    for (int turn = 1; !paths_.empty(); ++turn) {
      const Path path = paths_.back();
      paths_.pop_back();
      turn % kBlocksPerTurn == 0 || steps_left_ <= 0 ? stop(path, State::running) : run_block(path);
      any = true;
    }
  }
  return any;
}

}  // namespace whyhang::barrier
