// Lifts the machine instructions that load and store.

#include <algorithm>

#include "analyzer/barrier/sass/machine.h"

namespace whyhang::barrier {
namespace {

class AccessLifter {
 public:
  AccessLifter(Machine& machine, const SassInstruction& instruction, Reg spills)
      : machine_(machine), builder_(machine.builder), in_(instruction), spills_(spills) {}

  bool lift(bool may_spin) {
    const std::string_view name = in_.name;
    if (name == "LDC" || name == "ULDC" || name == "LDCU") {
      load_constant();
    } else if (name == "LD" || name == "LDG" || name == "LDS" || name == "LDL") {
      load(may_spin);
    } else if (name == "ST" || name == "STG" || name == "STS" || name == "STL") {
      store();
    } else if (name == "ATOM" || name == "ATOMG" || name == "ATOMS" || name == "RED" || name == "REDG") {
      atomic();
    } else if (name == "LDGSTS") {
      const Reg to = machine_.address(in_.value(0), Space::shared, false);
      write({.op = Op::copy_memory,
             .inputs = {to, machine_.address(in_.value(1), Space::global, true), builder_.constant(bits() / 8)}});
    } else if (name == "QSPC") {
      test_space();
    } else {
      return false;
    }
    return true;
  }

 private:
  Space space() const {
    const char last = in_.name.back();
    return last == 'G' ? Space::global : last == 'S' ? Space::shared : last == 'L' ? Space::local : Space::any;
  }

  unsigned bits() const {
    if (in_.has("U8") || in_.has("S8")) return 8;
    if (in_.has("U16") || in_.has("S16")) return 16;
    return in_.has("256") ? 256 : in_.has("128") ? 128 : in_.has("64") || in_.has("S64") || in_.has("F64") ? 64 : 32;
  }

  std::size_t index_of_address() const {
    std::size_t index = 0;
    while (index < in_.value_count() && in_.value(index).kind != SassOperand::Kind::address) ++index;
    if (index == in_.value_count())
      throw Unsupported("it has a form of " + std::string(in_.name) + " that is not modelled");
    return index;
  }

  Reg address() {
    const SassOperand& operand = in_.value(index_of_address());
    if (spills_ != kUndefined && space() == Space::local) return builder_.offset(spills_, operand.bits);
    return machine_.address(operand, space(), space() == Space::global || space() == Space::any);
  }

  Reg extended(Reg value) {
    return in_.has("S8") || in_.has("S16") ? builder_.emit(Op::sign_extend, bits(), value) : value;
  }

  Reg write(Instruction instruction) {
    instruction.inputs[kGuard] = machine_.guard();
    return builder_.emit(instruction);
  }

  void load_constant() {
    if (in_.value(1).kind != SassOperand::Kind::constant) return lift_unknown(machine_, in_);
    std::array<Reg, 8> words{};
    const unsigned count = std::max(1U, bits() / 32);
    for (unsigned word = 0; word < count; ++word)
      words.at(word) = extended(machine_.constant(in_.value(1), std::min(bits(), 32U), 4 * word));
    for (unsigned word = 0; word < count; ++word) machine_.write_word(in_.value(0), word, words.at(word));
  }

  // Local memory goes by words, so that each can become a register. Elsewhere a pair may be a pointer.
  unsigned piece() const { return std::min(bits(), space() == Space::local ? 32U : 64U); }

  // 256 bits are two runs of four registers.
  SassOperand register_at(std::size_t first_value, unsigned bit) const {
    SassOperand operand = in_.value(first_value + (bit / 128));
    if (operand.slot != kConstantSlot) operand.slot += bit % 128 / 32;
    return operand;
  }

  // Nothing marks a load from shared memory as volatile.
  void load(bool may_spin) {
    const bool is_volatile = space() == Space::shared ? may_spin : in_.has("STRONG") || in_.has("MMIO");
    const Reg base = address();
    for (unsigned bit = 0; bit < bits(); bit += piece()) {
      const Reg value =
          builder_.load(builder_.offset(base, bit / 8), piece(), is_volatile ? kVolatileLoad : 0, space());
      machine_.write(register_at(0, bit), extended(value), std::max(piece(), 32U));
    }
  }

  void store() {
    const Reg base = address();
    for (unsigned bit = 0; bit < bits(); bit += piece()) {
      const Reg to = builder_.offset(base, bit / 8);
      Reg value = machine_.plain(register_at(1, bit), std::max(piece(), 32U));
      if (space() != Space::local) {
        write({Op::store, static_cast<std::uint8_t>(piece()), space(), 0, kUndefined, {to, value}});
        continue;
      }
      if (const Reg guard = machine_.guard())
        value = builder_.select(guard, value, builder_.load(to, piece(), 0, Space::local));
      builder_.store(to, value, piece(), Space::local);
    }
  }

  Op combining_op() const {
    const bool is_signed = in_.has("S32") || in_.has("S64");
    if (in_.has("CAS") || in_.has("CAST")) return Op::select;
    if (in_.has("EXCH")) return Op::copy;
    if (in_.modifiers.find(".F") != std::string_view::npos || in_.modifiers.find(".BF") != std::string_view::npos)
      return Op::opaque;
    if (in_.has("ADD") || in_.has("POPC")) return Op::add;
    if (in_.has("MIN")) return is_signed ? Op::min_signed : Op::min_unsigned;
    if (in_.has("MAX")) return is_signed ? Op::max_signed : Op::max_unsigned;
    return in_.has("AND") ? Op::bit_and : in_.has("OR") ? Op::bit_or : in_.has("XOR") ? Op::bit_xor : Op::opaque;
  }

  // The predicate of a generic one says that it worked, and so does the result of `.CAST`.
  void atomic() {
    const std::size_t at = index_of_address();
    const unsigned width = std::clamp(bits(), 32U, 64U);
    const Op combine = combining_op();
    const Reg expected = combine == Op::select ? machine_.plain(in_.value(at + 1), width) : kUndefined;
    const Reg operand =
        in_.has("POPC") ? builder_.constant(1) : machine_.plain(in_.value(at + (combine == Op::select ? 2 : 1)), width);
    const Reg old = write({Op::atomic,
                           static_cast<std::uint8_t>(width),
                           space(),
                           static_cast<std::uint32_t>(combine),
                           kUndefined,
                           {address(), operand, expected}});
    const Reg has_worked = in_.has("CAST") ? builder_.equal(width, old, expected) : builder_.constant(1);
    if (in_.predicates_before(0) > 0) machine_.write(in_.predicate(0), has_worked);
    if (at > 0) machine_.write(in_.value(0), in_.has("CAST") ? has_worked : old, in_.has("CAST") ? 32 : width);
  }

  void test_space() {
    const Reg region = builder_.emit(Op::divide_unsigned, 64, machine_.address(in_.value(1), Space::any, true),
                                     builder_.constant(kSpaceBytes));
    const Space wanted = in_.has("G") ? Space::global : in_.has("L") ? Space::local : Space::shared;
    const Reg holds = builder_.emit_with(Op::compare_unsigned, 64, wanted == Space::global ? kEqual | kGreater : kEqual,
                                         region, builder_.constant(static_cast<std::uint64_t>(wanted)));
    machine_.write(in_.predicate(0), holds);
    machine_.write(in_.value(0), holds);
  }

  Machine& machine_;
  Builder& builder_;
  const SassInstruction& in_;
  Reg spills_;
};

}  // namespace

bool lift_memory_access(Machine& machine, const SassInstruction& instruction, Reg spills, bool may_spin) {
  return AccessLifter(machine, instruction, spills).lift(may_spin);
}

}  // namespace whyhang::barrier
