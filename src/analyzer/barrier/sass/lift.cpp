// Follows the control flow of machine code. A function is lifted anew for each call, and its returns go to that call.
//
// Before an operation with a mask, the compiler tests whether those lanes run together (BRA.DIV, BRA.CONV), and has a
// slow copy of the code that waits for them if they do not. Both copies do the same. So the test is lifted as that
// wait, and only the fast copy is followed.

#include "analyzer/barrier/sass/lift.h"

#include <algorithm>
#include <set>

#include "analyzer/barrier/sass/machine.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kDeepestSassCall = 64;
constexpr std::size_t kNearby = 12;  // instructions
constexpr std::size_t kFurthestBarrier = 64;
constexpr std::uint64_t kSpillBytes = 1U << 14U;
constexpr Slot kFirstScratch = 3;  // a function may change R3 to R15, and has its results among them
constexpr Slot kFirstSaved = 16;

bool leaves_the_line(std::string_view name) {
  constexpr std::array<std::string_view, 12> kNames{"BRA", "EXIT", "CALL", "RET",  "BRX",  "BRXU",
                                                    "BPT", "JMP",  "JMX",  "JMXU", "KILL", "RTT"};
  return std::ranges::count(kNames, name) > 0;
}

struct Listing {
  const CubinCode* code = nullptr;
  std::vector<SassInstruction> instructions;
  std::vector<bool> is_target;

  std::size_t index_at(std::uint64_t offset) const {
    if (offset % kInstructionBytes != 0 || offset / kInstructionBytes >= instructions.size())
      throw Malformed("a kernel's machine code jumps out of it");
    return offset / kInstructionBytes;
  }

  template <typename Condition>
  bool has_between(std::size_t first, std::size_t end, const Condition& condition) const {
    end = std::min(end, instructions.size());
    return std::ranges::any_of(std::span(instructions).subspan(first, end - std::min(first, end)), condition);
  }
};

// What the functions of one kernel share.
struct LiftedKernel {
  LiftedKernel(const Cubin& file, const CubinCode& code, const LinesOf& lines)
      : cubin(file), own_code(code), lines_of(lines), machine(builder, file.architecture(), code) {}

  const Listing& listing_of(const CubinCode& code) {
    const auto [entry, is_new] = listings.try_emplace(&code);
    Listing& listing = entry->second;
    if (!is_new) return listing;
    listing.code = &code;
    const std::vector<SassLine> lines = lines_of(code);
    listing.instructions.reserve(lines.size());
    for (const SassLine& line : lines)
      listing.instructions.emplace_back(line, listing.instructions.size() * kInstructionBytes);
    listing.is_target.resize(lines.size());
    const auto mark = [&](std::uint64_t offset) {
      if (offset / kInstructionBytes < lines.size()) listing.is_target[offset / kInstructionBytes] = true;
    };
    for (const SassInstruction& instruction : listing.instructions) {
      if (instruction.name == "BRA" || instruction.name == "CALL") mark(instruction.target());
    }
    for (const auto& [branch, targets] : code.branch_targets) std::ranges::for_each(targets, mark);
    return listing;
  }

  const Cubin& cubin;
  const CubinCode& own_code;
  const LinesOf& lines_of;
  Builder builder{Language::cuda};
  Machine machine;
  std::map<const CubinCode*, Listing> listings;
  std::vector<const SassInstruction*> call_stack;
};

class FunctionLifter {
 public:
  FunctionLifter(LiftedKernel& state, const Listing& listing, PlaceId caller)
      : state_(state), builder_(state.builder), machine_(state.machine), listing_(listing), caller_(caller) {}

  // Leaves the builder where the function has returned.
  void run(std::size_t first) {
    state_.call_stack.push_back(&listing_.instructions[first]);
    return_block_ = builder_.new_block();
    jump(block_at(first));
    while (!pending_.empty()) {
      index_ = pending_.extract(pending_.begin()).value();
      builder_.enter(blocks_.at(index_));
      while (lift_instruction()) {
        if (++index_ == listing_.instructions.size()) throw Malformed("a kernel's machine code has no end");
        if (!listing_.is_target[index_]) continue;
        jump(block_at(index_));
        break;
      }
    }
    builder_.enter(return_block_);
    state_.call_stack.pop_back();
  }

 private:
  std::uint32_t offset() const { return index_ * kInstructionBytes; }
  const CubinCode& code() const { return *listing_.code; }

  // Lines are looked up only in the kernel's own section, so a place in another is that of its call.
  PlaceId here() {
    const bool is_own = listing_.code == &state_.own_code;
    return is_own ? builder_.new_place({.caller = caller_, .text_offset = offset()}) : caller_;
  }

  BlockId block_at(std::size_t index) {
    const auto [entry, is_new] = blocks_.try_emplace(index);
    if (is_new) {
      entry->second = builder_.new_block();
      pending_.insert(index);
    }
    return entry->second;
  }

  void jump(BlockId target) {
    machine_.end_block();
    builder_.jump(target);
  }

  // The guard, and the predicate that a branch or an exit may have besides. kUndefined if it always runs.
  Reg condition_of(const SassInstruction& instruction) {
    const Reg guard = instruction.guard.slot == kConstantSlot ? kUndefined : machine_.predicate(instruction.guard);
    if (!leaves_the_line(instruction.name) || instruction.count == 0 ||
        instruction.operands[0].kind != SassOperand::Kind::predicate)
      return guard;
    const Reg other = machine_.predicate(instruction.operands[0]);
    return guard == kUndefined ? other : builder_.emit(Op::bit_and, 1, guard, other);
  }

  // A loop in which each lane in turn runs an instruction of the whole warp. Here each thread just runs it.
  bool ends_loop_over_lanes(const SassInstruction& instruction, std::size_t index) const {
    return instruction.name == "BRA" && instruction.has("ANY") && instruction.target() <= index * kInstructionBytes;
  }

  bool is_in_loop_over_lanes() const {
    for (std::size_t index = index_; index < std::min(index_ + kFurthestBarrier, listing_.instructions.size());
         ++index) {
      const SassInstruction& next = listing_.instructions[index];
      if (leaves_the_line(next.name)) return ends_loop_over_lanes(next, index) && next.target() <= offset();
    }
    return false;
  }

  // Returns whether the next instruction can follow.
  bool lift_instruction() {
    const SassInstruction& instruction = listing_.instructions[index_];
    const std::string_view name = instruction.name;
    machine_.clear_guard();
    if ((instruction.guard.slot == kConstantSlot && instruction.guard.is_inverted) ||
        ends_loop_over_lanes(instruction, index_))
      return true;
    const bool is_unaligned = std::ranges::binary_search(code().unaligned_syncs, offset());
    const bool is_sync = name == "WARPSYNC" || is_sass_sync(instruction) || (name == "NOP" && is_unaligned) ||
                         (name == "STS" && std::ranges::binary_search(code().mbarrier_inits, offset()));
    if (!leaves_the_line(name) && !is_sync) {
      lift_plain(instruction);
      return true;
    }
    Reg condition = condition_of(instruction);
    if (condition == kUndefined) return lift_flow_or_sync(instruction, is_unaligned);
    condition = builder_.emit(Op::copy, 1, condition);
    const bool only_jumps = name == "BRA" && !instruction.has("DIV") && !instruction.has("CONV");
    const BlockId guarded = only_jumps ? block_at(listing_.index_at(instruction.target())) : builder_.new_block();
    const BlockId after = builder_.new_block();
    machine_.end_block();
    builder_.branch(condition, guarded, after, here());
    if (!only_jumps) {
      builder_.enter(guarded);
      if (lift_flow_or_sync(instruction, is_unaligned)) jump(after);
    }
    builder_.enter(after);
    return true;
  }

  void lift_plain(const SassInstruction& instruction) {
    if (instruction.name == "R2UR" && instruction.guard.slot < kFirstUniformPredicate && !is_in_loop_over_lanes())
      return lift_broadcast(machine_, instruction, here());
    machine_.set_guard(instruction.guard);
    if (code().relocations.contains(offset()) && operation_of(instruction) == "MOV")
      return machine_.write(instruction.value(0), builder_.opaque({}));
    if (lift_integer_arithmetic(machine_, instruction)) return;
    const bool is_spill = std::ranges::binary_search(code().spills, offset());
    if (is_spill && spills_ == kUndefined) spills_ = builder_.new_object(Space::local, kSpillBytes);
    const bool may_spin = instruction.name == "LDS" &&
                          listing_.has_between(index_ - std::min(index_, kNearby), index_ + kNearby,
                                               [](const SassInstruction& other) { return other.name == "YIELD"; });
    if (!lift_memory_access(machine_, instruction, is_spill ? spills_ : kUndefined, may_spin) &&
        !lift_float_arithmetic(machine_, instruction))
      lift_unknown(machine_, instruction);
  }

  bool lift_flow_or_sync(const SassInstruction& instruction, bool is_unaligned) {
    const std::string_view name = instruction.name;
    if (name == "WARPSYNC" || (name == "BRA" && instruction.has("DIV"))) {
      wait_for_lanes(instruction, index_ + 1);
      return true;
    }
    if (name == "CALL") return lift_call(instruction);
    if (!leaves_the_line(name)) {
      lift_sync(machine_, instruction, {here(), is_unaligned, is_in_loop_over_lanes(), !gathered_.contains(index_)});
      return true;
    }
    if (name == "BRA") {
      const std::size_t target = listing_.index_at(instruction.target());
      if (instruction.has("CONV")) wait_for_lanes(instruction, target);
      jump(block_at(target));
    } else if (name == "RET") {
      jump(return_block_);
    } else if (name == "EXIT" || name == "BPT") {
      machine_.end_block();
      builder_.end(name == "EXIT" ? Ending::leave : Ending::trap);
    } else {
      lift_switch(instruction);
    }
    return false;
  }

  // The wait before a block's barrier is part of that barrier. Any other has the line of the operation that it is for.
  void wait_for_lanes(const SassInstruction& instruction, std::size_t next) {
    const bool has_mask = instruction.name == "WARPSYNC" ? !instruction.has("ALL") : instruction.value_count() > 1;
    const Reg mask = has_mask ? machine_.integer(instruction.value(0)) : builder_.constant(~0U);
    const std::size_t own = index_;
    for (std::size_t index = next; index < std::min(next + kFurthestBarrier, listing_.instructions.size()); ++index) {
      const SassInstruction& other = listing_.instructions[index];
      if (other.name == "BAR" || other.name.starts_with("UCGABAR")) {
        gathered_.insert(index);
        return;
      }
      if (leaves_the_line(other.name) || other.name == "WARPSYNC" || other.name == "BSYNC") break;
      if (!std::ranges::binary_search(code().unaligned_syncs, index * kInstructionBytes)) continue;
      index_ = index;
      break;
    }
    lift_warp_barrier(machine_, mask, here());
    index_ = own;
  }

  void lift_switch(const SassInstruction& instruction) {
    const auto targets = code().branch_targets.find(offset());
    if (!instruction.name.starts_with("BRX") || targets == code().branch_targets.end() || targets->second.empty())
      throw Unsupported("it has a jump whose targets are not known");
    const Reg target = builder_.emit(Op::add, 32, machine_.plain(instruction.value(0)),
                                     builder_.constant(instruction.value(1).bits + offset() + kInstructionBytes));
    const PlaceId place = here();
    machine_.end_block();
    for (const std::uint32_t choice : std::span(targets->second).first(targets->second.size() - 1)) {
      const BlockId otherwise = builder_.new_block();
      builder_.branch(builder_.equal(32, target, builder_.constant(choice)), block_at(listing_.index_at(choice)),
                      otherwise, place);
      builder_.enter(otherwise);
    }
    builder_.jump(block_at(listing_.index_at(targets->second.back())));
  }

  // The address of a function from elsewhere is loaded from bank 4 just before the call, at an offset that may itself
  // have been put in a register.
  const CubinSymbol* find_callee(const SassInstruction& call) const {
    if (const auto direct = code().relocations.find(offset()); direct != code().relocations.end())
      return direct->second;
    std::optional<std::uint64_t> position;
    Slot wanted = call.value(0).slot;
    for (std::size_t index = index_;
         index-- > index_ - std::min(index_, kFurthestBarrier) && wanted != kConstantSlot;) {
      const SassInstruction& earlier = listing_.instructions[index];
      if (earlier.count == 0 || earlier.operands[0].kind != SassOperand::Kind::reg ||
          earlier.operands[0].slot != wanted)
        continue;
      const SassOperand& source = earlier.operands[earlier.count - 1];
      const bool is_load = !position && source.kind == SassOperand::Kind::constant && source.bank == 4;
      if (!is_load && !(position && earlier.name == "MOV")) return nullptr;
      position = position.value_or(0) + source.bits;
      wanted = std::min(source.slot, source.uniform_slot);
    }
    return position && wanted == kConstantSlot ? state_.cubin.symbol_in_address_bank(*position) : nullptr;
  }

  bool lift_call(const SassInstruction& call) {
    if (call.has("REL") && call.count == 1 && call.value(0).kind == SassOperand::Kind::integer) {
      const std::size_t target = listing_.index_at(call.target());
      if (std::ranges::binary_search(code().function_starts, call.target())) return inline_function(listing_, target);
      jump(block_at(target));  // some branches are written as calls
      return false;
    }
    const CubinSymbol* callee = find_callee(call);
    if (callee == nullptr || !callee->is_function) throw Unsupported::indirect_call();
    if (callee->section != 0) {
      const Listing& listing = state_.listing_of(state_.cubin.code_of(*callee));
      return inline_function(listing, listing.index_at(callee->offset));
    }
    if (!is_runtime_function(callee->name)) throw Unsupported::external_call();
    if (callee->name.starts_with("__cuda_syscall")) builder_.sync(Sync::Kind::driver_call, here());
    if (callee->name != "__assertfail") return skip_function();
    machine_.end_block();
    builder_.end(Ending::trap);
    return false;
  }

  bool skip_function() {
    const Reg unknown = builder_.special(Special::unknown_of_thread);
    for (Slot slot = kFirstScratch; slot < kFirstSaved; ++slot) machine_.write_slot(slot, unknown);
    return true;
  }

  bool inline_function(const Listing& listing, std::size_t first) {
    if (std::ranges::count(state_.call_stack, &listing.instructions[first]) == 0 &&
        state_.call_stack.size() < kDeepestSassCall) {
      FunctionLifter(state_, listing, here()).run(first);
      return true;
    }
    // The functions of a section follow its kernel, and this one may call any of them.
    const std::vector<std::uint32_t>& starts = listing.code->function_starts;
    const std::size_t functions =
        first == 0 || starts.size() < 2 ? 0 : std::min<std::size_t>(first, starts[1] / kInstructionBytes);
    if (listing.has_between(functions, SIZE_MAX, is_sass_sync)) throw Unsupported::recursion();
    return skip_function();
  }

  LiftedKernel& state_;
  Builder& builder_;
  Machine& machine_;
  const Listing& listing_;
  PlaceId caller_;
  BlockId return_block_ = 0;
  Reg spills_ = kUndefined;  // apart from the stack, so that they can become registers whatever else is on that
  std::map<std::size_t, BlockId> blocks_;
  std::set<std::size_t> pending_;
  std::set<std::size_t> gathered_;  // the barriers before which the lanes wait for each other
  std::size_t index_ = 0;
};

}  // namespace

Kernel lift_kernel(const Cubin& cubin, const CubinSymbol& symbol, const LinesOf& lines_of) {
  constexpr std::uint32_t kRegisterUnit = 8;
  const CubinCode& code = cubin.code_of(symbol);
  LiftedKernel state(cubin, code, lines_of);
  const Listing& listing = state.listing_of(code);
  FunctionLifter(state, listing, kNowhere).run(listing.index_at(symbol.offset));
  state.builder.end(Ending::leave);
  Kernel& kernel = state.builder.kernel();
  kernel.is_machine_code = true;
  kernel.required_block = code.required_block;
  kernel.required_cluster = code.required_cluster;
  kernel.max_threads = code.max_threads;
  kernel.registers_per_thread = (code.registers + kRegisterUnit - 1) / kRegisterUnit * kRegisterUnit;
  return std::move(kernel);
}

}  // namespace whyhang::barrier
