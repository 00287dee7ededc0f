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

}  // namespace

std::uint64_t Threads::cost_of(const Slice& slice, const Setting& setting) {
  std::uint64_t decisions = 0;
  for (BlockId id = 0; id < slice.blocks.size(); ++id) decisions += has_decision(slice, id) ? 1 : 0;
  return (volume_of(setting.block) * (slice.registers.size() + decisions) / 4) + slice.blocks.size();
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
  registers_.reserve(initial.size() * size());
  for (std::uint32_t thread = 0; thread < size(); ++thread)
    registers_.insert(registers_.end(), initial.begin(), initial.end());
  for (BlockId id = 0; id < slice.blocks.size(); ++id) {
    if (has_decision(slice, id)) decision_index_[id] = decisions_per_thread_++;
    first_instruction_.push_back(kinds_loaded_.size());
    kinds_loaded_.resize(kinds_loaded_.size() + slice.blocks[id].code.size());
  }
  decisions_.resize(std::size_t{decisions_per_thread_} * size());
}

Value Threads::input_of(std::uint32_t thread, SyncInput input) const {
  return registers_[(std::size_t{thread} * slice_.registers.size()) + sync_of(thread).inputs[input]];
}

void Threads::release(std::uint32_t thread, Value result) {
  WHYHANG_ASSERT(state_of(thread) == State::waiting);
  if (sync_of(thread).result != kUndefined) registers_of(thread)[sync_of(thread).result] = result;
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

Value Threads::access_memory(std::uint32_t thread, const Instruction& instruction) {
  const Value* const registers = registers_of(thread);
  const auto [address, operand, third] =
      std::array{registers[instruction.inputs[0]], registers[instruction.inputs[1]], registers[instruction.inputs[2]]};
  const unsigned bytes = instruction.width / 8;
  const Value guard = instruction.inputs[kGuard] == kUndefined ? Value{1} : registers[instruction.inputs[kGuard]];
  const auto load = [&](Value from, unsigned size) { return this->load(thread, instruction, from, size); };
  const auto store = [&, unsure = address.is_assumed || guard.is_assumed || threads_[thread].unsure_until != kSure](
                         std::uint64_t to, unsigned size, Value value) {
    if ((guard.bits & 1U) == 0) value = load({to}, size);
    commons_.memory.store(owner_of(thread), to, size, {value.bits, value.is_assumed || unsure});
    if (commons_.memory.written_words() > kMaxWrittenWords) steps_left_ = std::min<std::int64_t>(steps_left_, 0);
  };
  if ((guard.bits & 1U) == 0 && !guard.is_assumed) return {};
  steps_left_ -= kStepsPerAccess;
  if (instruction.op == Op::load) {
    const Value value = load(address, bytes);
    const Thread& own = threads_[thread];
    kinds_loaded_[first_instruction_[own.block] + own.next_instruction - 1] |=
        value.is_assumed ? kLoadedGuess : kLoadedFact;
    return value;
  }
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

void Threads::execute(std::uint32_t thread, const Instruction& instruction) {
  Value* const registers = registers_of(thread);
  const Value a = registers[instruction.inputs[0]];
  const Value b = registers[instruction.inputs[1]];
  const Value c = registers[instruction.inputs[2]];
  Value& result = registers[instruction.result];
  if (is_computable(instruction.op)) {
    result = {compute(instruction.op, instruction.width, instruction.detail, a.bits, b.bits, c.bits),
              (a.is_assumed || b.is_assumed || c.is_assumed) && rests_on_guess(instruction, a, b, c)};
  } else if (instruction.op == Op::opaque) {
    // A sum, so that the lanes of a butterfly reduction still agree.
    result = guess_value(setting_.guess, a.bits + b.bits + c.bits + registers[instruction.inputs[3]].bits);
  } else if (instruction.op == Op::special) {
    result = special(thread, static_cast<Special>(instruction.detail), a.bits);
  } else if (instruction.op == Op::require) {
    has_trapped_ |= !a.is_assumed && (a.bits & 1U) != instruction.detail && threads_[thread].unsure_until == kSure;
  } else {
    result = access_memory(thread, instruction);
  }
}

void Threads::enter(std::uint32_t thread, BlockId target) {
  Thread& own = threads_[thread];
  const Block& block = slice_.blocks[target];
  if (!block.phis.empty()) {
    Value* const registers = registers_of(thread);
    const auto edge = std::ranges::find(block.predecessors, own.block);
    phi_values_.clear();
    for (const Phi& phi : block.phis) {
      phi_values_.push_back(edge == block.predecessors.end()
                                ? guess_value(setting_.guess, 0)
                                : registers[phi.inputs[edge - block.predecessors.begin()]]);
    }
    for (std::size_t index = 0; index < block.phis.size(); ++index) {
      commons_.changes += registers[block.phis[index].result].bits != phi_values_[index].bits ? 1 : 0;
      registers[block.phis[index].result] = {phi_values_[index].bits,
                                             phi_values_[index].is_assumed || own.unsure_until != kSure};
    }
  }
  steps_left_ -= static_cast<std::int64_t>(1 + block.phis.size() + block.code.size());
  if (own.unsure_until == target) own.unsure_until = kSure;
  own.block = target;
  own.next_instruction = 0;
}

void Threads::branch(std::uint32_t thread) {
  Thread& own = threads_[thread];
  const BlockId id = own.block;
  const Block& block = slice_.blocks[id];
  const Value condition = registers_of(thread)[block.condition];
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
  if (!condition.is_assumed || stake == Stake::barrier) return enter(thread, block.next[is_taken ? 0 : 1]);
  const BlockId rejoin = slice_.control.rejoin[id];
  if (own.unsure_until == kSure) {
    own.unsure_until = rejoin;
    own.unsure_branches = 0;
  }
  // A loop on guesses need never end. With no sync in it, its results are as good as any other guess.
  if (stake == Stake::values && ++own.unsure_branches > kMaxUnsureBranches && rejoin < slice_.blocks.size()) {
    return enter(thread, rejoin);
  }
  enter(thread, block.next[is_taken ? 0 : 1]);
}

void Threads::run(std::uint32_t thread) {
  Thread& own = threads_[thread];
  for (int turn = 0; turn < kBlocksPerTurn && steps_left_ > 0 && own.state == State::running; ++turn) {
    const Block& block = slice_.blocks[own.block];
    while (own.next_instruction < block.code.size()) {
      const Instruction& instruction = block.code[own.next_instruction++];
      if (instruction.op == Op::sync) {
        own.sync = &instruction;
        own.state = State::waiting;
        steps_left_ -= kStepsPerAccess;
        return;
      }
      execute(thread, instruction);
    }
    switch (block.ending) {
      case Ending::jump: enter(thread, block.next[0]); break;
      case Ending::branch: branch(thread); break;
      case Ending::trap: has_trapped_ = true; [[fallthrough]];
      case Ending::leave: own.state = State::exited; ++commons_.changes;
    }
  }
}

}  // namespace whyhang::barrier
