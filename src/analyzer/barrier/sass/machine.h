// The registers and the constant banks of a thread, as the instructions that are being lifted see them.
//
// Within a basic block each register stands for the value that it was last given, and is assigned only when the block
// ends. An instruction with a guard selects between its result and the old value, and so needs no branch.
#pragma once

#include "analyzer/barrier/ir/builder.h"
#include "analyzer/barrier/sass/cubin.h"
#include "analyzer/barrier/sass/instruction.h"

namespace whyhang::barrier {

class Machine {
 public:
  Machine(Builder& builder, std::uint32_t architecture, const CubinCode& kernel);

  // For the reads and writes that follow.
  void set_guard(const SassOperand& guard);
  void clear_guard() { guard_ = {}; }
  // kUndefined if there is none.
  Reg guard();
  // Call it before the builder leaves a block.
  void end_block();

  Reg slot(Slot slot) const;
  // Without its sign or its inversion. A width of 64 reads a pair of registers.
  Reg plain(const SassOperand& operand, unsigned width = 32);
  Reg integer(const SassOperand& operand, unsigned width = 32);
  Reg real(const SassOperand& operand, unsigned width = 32);
  Reg predicate(const SassOperand& operand);
  Reg constant(const SassOperand& operand, unsigned width, std::uint32_t offset = 0, bool is_real = false);
  Reg special(std::string_view name);
  // In the replay's one space of addresses.
  Reg address(const SassOperand& operand, Space space, bool is_wide);

  // These ignore an operand that is no register.
  void write(const SassOperand& operand, Reg value, unsigned width = 32);
  void write_word(const SassOperand& first, unsigned index, Reg value);
  void write_slot(Slot slot, Reg value);

  Builder& builder;

 private:
  struct Guard {
    Reg predicate = kUndefined;
    bool is_inverted = false;

    bool operator==(const Guard&) const = default;
  };

  struct Content {
    Reg value = kUndefined;
    Guard guard;  // of the latest write
    Reg if_guarded = kUndefined;
  };

  Reg pair(Slot first);
  Reg launch_constant(std::uint64_t offset);
  Reg bank(std::uint8_t number);

  std::uint32_t architecture_;
  const CubinCode& kernel_;
  Reg first_variable_;
  std::array<Content, kConstantSlot> contents_{};
  std::vector<Slot> written_;
  Guard guard_;
  std::map<std::uint8_t, Reg> banks_;
  std::map<std::uint64_t, Reg> globals_;  // by their offset in bank 4
  Reg stack_;
  Reg shared_window_;
};

// These return whether the instruction is one of theirs. `spills` is kUndefined, or where it saves or restores a
// register.
bool lift_memory_access(Machine& machine, const SassInstruction& instruction, Reg spills, bool may_spin);
bool lift_integer_arithmetic(Machine& machine, const SassInstruction& instruction);
bool lift_float_arithmetic(Machine& machine, const SassInstruction& instruction);
// Takes any instruction, and makes its results unknown.
void lift_unknown(Machine& machine, const SassInstruction& instruction);

// Of a comparison: which of kLess, kEqual, kGreater and kUnordered it tests for; and its two results, which it joins
// with a third predicate.
std::uint32_t relations_in(const SassInstruction& instruction);
void set_predicates(Machine& machine, const SassInstruction& instruction, Reg holds);

struct SyncSite {
  PlaceId place = kNowhere;
  bool is_unaligned = false;
  bool runs_for_each_lane = false;  // it is an instruction of the whole warp, in a loop over the lanes
  bool is_taken_as_converged = false;
};

bool is_sass_sync(const SassInstruction& instruction);
void lift_sync(Machine& machine, const SassInstruction& instruction, const SyncSite& site);
// R2UR under a guard that lanes may differ in: those that it leaves out see the new value too.
void lift_broadcast(Machine& machine, const SassInstruction& instruction, PlaceId place);
void lift_warp_barrier(Machine& machine, Reg mask, PlaceId place);

// The name without the U of the instructions that work on uniform registers.
inline std::string_view operation_of(const SassInstruction& instruction) {
  return instruction.name.substr(instruction.name.starts_with('U') ? 1 : 0);
}

}  // namespace whyhang::barrier
