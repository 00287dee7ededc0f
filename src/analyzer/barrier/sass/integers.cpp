// Lifts the machine instructions that compute on integers and predicates.
//
// NVIDIA does not document them. What each does here was worked out from the code that nvcc makes of known PTX, and the
// tests compare the two. A 64-bit sum is two instructions: the first puts its carries in predicates, and the second,
// marked `.X`, adds them. To subtract, the first negates an operand and the second inverts it.

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <utility>

#include "analyzer/barrier/ir/arithmetic.h"
#include "analyzer/barrier/sass/machine.h"

namespace whyhang::barrier {
namespace {

bool is_zero(const SassOperand& operand) {
  return operand.kind == SassOperand::Kind::reg && operand.slot == kConstantSlot && !operand.is_inverted;
}

class IntegerLifter {
 public:
  IntegerLifter(Machine& machine, const SassInstruction& instruction)
      : machine_(machine),
        builder_(machine.builder),
        in_(instruction),
        width_(in_.has("64") || in_.has("U64") || in_.has("S64") ? 64 : 32) {}

  bool lift() {
    using Method = void (IntegerLifter::*)();
    static const std::unordered_map<std::string_view, Method> kMethods{{"MOV", &IntegerLifter::move},
                                                                       {"R2UR", &IntegerLifter::move_to_uniform},
                                                                       {"S2R", &IntegerLifter::read_special},
                                                                       {"S2UR", &IntegerLifter::read_special},
                                                                       {"CS2R", &IntegerLifter::read_special},
                                                                       {"CS2UR", &IntegerLifter::read_special},
                                                                       {"IADD3", &IntegerLifter::add},
                                                                       {"IADD", &IntegerLifter::add},
                                                                       {"VIADD", &IntegerLifter::add},
                                                                       {"IMAD", &IntegerLifter::multiply_add},
                                                                       {"LEA", &IntegerLifter::shift_add},
                                                                       {"SHF", &IntegerLifter::funnel_shift},
                                                                       {"ISETP", &IntegerLifter::compare},
                                                                       {"LOP3", &IntegerLifter::logic},
                                                                       {"PLOP3", &IntegerLifter::predicate_logic},
                                                                       {"SEL", &IntegerLifter::select},
                                                                       {"IMNMX", &IntegerLifter::extreme},
                                                                       {"VIMNMX", &IntegerLifter::extreme},
                                                                       {"VIMNMX3", &IntegerLifter::extreme},
                                                                       {"VIADDMNMX", &IntegerLifter::extreme},
                                                                       {"IABS", &IntegerLifter::absolute},
                                                                       {"PRMT", &IntegerLifter::permute},
                                                                       {"SGXT", &IntegerLifter::extend},
                                                                       {"BMSK", &IntegerLifter::bit_mask},
                                                                       {"FLO", &IntegerLifter::leading_one},
                                                                       {"POPC", &IntegerLifter::count_ones},
                                                                       {"BREV", &IntegerLifter::reverse},
                                                                       {"P2R", &IntegerLifter::pack},
                                                                       {"P2UR", &IntegerLifter::pack},
                                                                       {"R2P", &IntegerLifter::unpack},
                                                                       {"R2UP", &IntegerLifter::unpack},
                                                                       {"B2R", &IntegerLifter::barrier_result}};
    const auto method = kMethods.find(operation_of(in_));
    const bool is_packed = in_.modifiers.find('x') != std::string_view::npos;  // as in .S16x2
    if (method == kMethods.end() || is_packed) return false;
    std::invoke(method->second, this);
    return true;
  }

 private:
  struct Term {
    Reg value = kUndefined;
    bool is_negated = false;
  };

  Reg number(std::uint64_t value) { return builder_.constant(value); }
  Reg emit(Op op, Reg a, Reg b = kUndefined, Reg c = kUndefined) { return builder_.emit(op, width_, a, b, c); }
  Reg source(std::size_t index) { return machine_.integer(in_.value(index), width_); }
  Reg predicate(std::size_t index) { return machine_.predicate(in_.predicate(index)); }
  Reg first_input_predicate() { return predicate(in_.predicates_before(1)); }
  Reg inverse(Reg value) { return emit(Op::bit_xor, value, number(~0ULL)); }
  bool is_signed() const { return !in_.has("U32") && !in_.has("U64"); }
  void set(Reg value) { machine_.write(in_.value(0), value, width_); }
  void note_high_half(Reg value) { builder_.emit(Op::high_half, 32, value); }

  void move() { set(source(1)); }
  void select() { set(builder_.select(first_input_predicate(), source(1), source(2))); }
  void absolute() { set(emit(Op::max_signed, source(1), emit(Op::subtract, number(0), source(1)))); }
  void count_ones() { set(emit(Op::count_ones, source(1))); }
  void reverse() { set(emit(Op::reverse_bits, source(1))); }

  // Its predicate says that the lanes differ, but here each thread has uniform registers of its own.
  void move_to_uniform() {
    set(source(1));
    machine_.write(in_.predicate(0), number(0));
  }

  void read_special() {
    const Reg value = machine_.special(in_.value(1).text);
    machine_.write(in_.value(0), value);
    if (in_.name.starts_with('C') && !in_.has("32")) machine_.write_word(in_.value(0), 1, value);
  }

  void barrier_result() {
    if (!in_.has("RESULT")) return lift_unknown(machine_, in_);
    set(machine_.slot(kBarrierResult));
    machine_.write(in_.predicate(0), machine_.slot(kBarrierResult));
  }

  void add_term(const SassOperand& operand, Reg value) {
    terms_.at(term_count_++) = {operand.is_inverted ? inverse(value) : value, operand.is_negated};
  }

  void add_operand(const SassOperand& operand) {
    if (!is_zero(operand) || operand.is_negated) add_term(operand, machine_.plain(operand, width_));
  }

  // Adds the terms and the carries that come in, and sets those that go out.
  Reg sum() {
    const std::size_t outputs = in_.predicates_before(1);
    if (in_.has("X")) {
      for (std::size_t index = 0; index < term_count_ && width_ == 32; ++index) note_high_half(terms_[index].value);
      for (std::size_t index = outputs; index < std::min(outputs + 2, in_.count - in_.value_count()); ++index)
        terms_.at(term_count_++) = {builder_.emit(Op::zero_extend, 1, predicate(index))};
    }
    const bool has_carry = outputs > 0 && (in_.predicate(0).slot != kConstantSlot ||
                                           (outputs > 1 && in_.predicate(1).slot != kConstantSlot));
    Reg total = kUndefined;
    Reg carries = number(0);
    const auto accumulate = [&](Reg value) {
      const Reg before = std::exchange(total, total == kUndefined ? value : emit(Op::add, total, value));
      if (has_carry && before != kUndefined) {
        const Reg carry = builder_.emit_with(Op::compare_unsigned, width_, kLess, total, before);
        carries = carries == number(0) ? carry : builder_.emit(Op::add, 32, carries, carry);
      }
    };
    for (const auto& [value, is_negated] : std::span(terms_).first(term_count_)) {
      if (is_negated && !has_carry) {
        total = emit(Op::subtract, total == kUndefined ? number(0) : total, value);
        continue;
      }
      accumulate(is_negated ? inverse(value) : value);
      if (is_negated) accumulate(number(1));
    }
    for (std::size_t index = 0, least = 0; index < outputs; ++index) {
      if (in_.predicate(index).slot != kConstantSlot)
        machine_.write(in_.predicate(index),
                       builder_.emit_with(Op::compare_unsigned, 32, kGreater, carries, number(least++)));
    }
    return total == kUndefined ? number(0) : total;
  }

  void add() {
    for (std::size_t index = 1; index <= 3; ++index) add_operand(in_.value(index));
    set(sum());
  }

  void multiply_add() {
    const SassOperand& factor = in_.value(2);
    if (in_.has("WIDE") || in_.has("HI")) {
      const Op widen = is_signed() ? Op::sign_extend : Op::zero_extend;
      const Reg a = emit(widen, source(1));
      const Reg b = emit(widen, source(2));
      width_ = 64;
      add_operand(in_.value(3));
      add_term({}, emit(Op::multiply, a, b));
      return in_.has("WIDE") ? set(sum())
                             : machine_.write(in_.value(0), emit(Op::shift_right_unsigned, sum(), number(32)));
    }
    if (factor.kind == SassOperand::Kind::integer && factor.bits == 1) {
      add_operand(in_.value(1));
    } else if (!is_zero(in_.value(1)) && !is_zero(factor)) {
      add_term({}, emit(Op::multiply, source(1), source(2)));
    }
    add_operand(in_.value(3));
    set(sum());
  }

  // LEA d, a, b, n is b + (a << n). With `.HI` it takes the high word of a pair that is shifted, whose own is c.
  void shift_add() {
    const Reg amount = source(in_.value_count() - 1);
    Reg shifted = machine_.plain(in_.value(1));
    if (in_.has("HI")) {
      shifted = in_.has("SX32") ? emit(Op::sign_extend, shifted)
                                : builder_.emit(Op::join, 64, shifted, machine_.plain(in_.value(3)));
      shifted = builder_.emit(Op::shift_right_unsigned, 64, shifted, emit(Op::subtract, number(32), amount));
    } else {
      shifted = emit(Op::shift_left, shifted, amount);
    }
    add_operand(in_.value(2));
    add_term(in_.value(1), shifted);
    set(sum());
  }

  // SHF d, low, n, high
  void funnel_shift() {
    const unsigned bits = std::exchange(width_, 32);
    const Reg amount =
        in_.has("W") ? emit(Op::bit_and, source(2), number(bits - 1)) : emit(Op::min_unsigned, source(2), number(bits));
    const Op shift = in_.has("L") ? Op::shift_left : is_signed() ? Op::shift_right_signed : Op::shift_right_unsigned;
    if (in_.has("L") != in_.has("HI")) return set(emit(shift, source(in_.has("L") ? 1 : 3), amount));
    const Reg both = builder_.emit(shift, 64, builder_.emit(Op::join, 64, source(1), source(3)), amount);
    set(in_.has("HI") ? builder_.emit(Op::shift_right_unsigned, 64, both, number(32)) : both);
  }

  // With `.EX` these are the high words, and the last predicate has the result for the low ones.
  void compare() {
    const Reg a = source(0);
    const Reg b = source(1);
    Reg holds =
        builder_.emit_with(is_signed() ? Op::compare_signed : Op::compare_unsigned, width_, relations_in(in_), a, b);
    if (in_.has("EX")) {
      note_high_half(a);
      note_high_half(b);
      holds = builder_.select(builder_.equal(32, a, b), predicate(3), holds);
    }
    set_predicates(machine_, in_, holds);
  }

  // A table of 2^n bits for n inputs, of which the first picks the half. Each step takes one input out.
  Reg look_up(std::uint32_t table, std::span<const Reg> inputs) {
    const std::uint32_t all = (1U << (1U << inputs.size())) - 1;
    if (table == 0 || table == all) return number(table == 0 ? 0 : low_bits(~0ULL, width_));
    const unsigned half = 1U << (inputs.size() - 1);
    const std::uint32_t ones = all >> half;
    const std::uint32_t if_clear = table & ones;
    const std::uint32_t if_set = table >> half;
    const Reg first = inputs.front();
    const auto rest = [&](std::uint32_t part) { return look_up(part, inputs.subspan(1)); };
    if (if_set == if_clear) return rest(if_set);
    if (if_clear == 0) return if_set == ones ? first : emit(Op::bit_and, first, rest(if_set));
    if (if_set == ones) return emit(Op::bit_or, first, rest(if_clear));
    if (if_set == (if_clear ^ ones)) return emit(Op::bit_xor, first, rest(if_clear));
    if (if_clear == ones) return emit(Op::bit_or, inverse(first), rest(if_set));
    const Reg otherwise = emit(Op::bit_and, inverse(first), rest(if_clear));
    return if_set == 0 ? otherwise : emit(Op::bit_or, emit(Op::bit_and, first, rest(if_set)), otherwise);
  }

  void logic() {
    Reg value = look_up(in_.value(4).bits & 0xffU, std::array{source(1), source(2), source(3)});
    const Reg other = first_input_predicate();
    if (in_.predicates_before(0) > 0) {
      const Reg is_set = builder_.emit_with(Op::compare_unsigned, 32, kGreater, value, number(0));
      machine_.write(in_.predicate(0), builder_.emit(in_.has("PAND") ? Op::bit_and : Op::bit_or, 1, is_set, other));
    }
    set(value);
  }

  void predicate_logic() {
    width_ = 1;
    const std::array inputs{machine_.predicate(in_.operands[2]), machine_.predicate(in_.operands[3]),
                            machine_.predicate(in_.operands[4])};
    for (std::size_t index = 0; index < 2; ++index) {
      if (in_.operands[index].slot != kConstantSlot)
        machine_.write(in_.operands[index], look_up(in_.operands[5 + index].bits & 0xffU, inputs));
    }
  }

  // The least if the predicate is true, and else the greatest.
  void extreme() {
    const bool adds = operation_of(in_) == "VIADDMNMX";
    const Reg wants_least = first_input_predicate();
    Reg value = adds ? emit(Op::add, source(1), source(2)) : source(1);
    for (std::size_t index = adds ? 3 : 2; index < in_.value_count(); ++index) {
      const auto pick = [&](Op if_signed, Op if_unsigned) {
        return emit(is_signed() ? if_signed : if_unsigned, value, source(index));
      };
      value =
          builder_.select(wants_least, pick(Op::min_signed, Op::min_unsigned), pick(Op::max_signed, Op::max_unsigned));
    }
    if (in_.has("RELU")) value = emit(Op::max_signed, value, number(0));
    for (std::size_t index = 0; index < in_.predicates_before(1); ++index) {
      if (in_.predicate(index).slot != kConstantSlot)
        machine_.write(in_.predicate(index), builder_.opaque(std::array{source(1), source(2)}));
    }
    set(value);
  }

  void permute() {
    if (!in_.modifiers.empty()) return lift_unknown(machine_, in_);
    set(emit(Op::permute_bytes, source(1), source(3), source(2)));
  }

  Reg bit_count(std::size_t index) {
    return in_.has("W") ? emit(Op::bit_and, source(index), number(31))
                        : emit(Op::min_unsigned, source(index), number(32));
  }

  void extend() {
    const Reg spare = emit(Op::subtract, number(32), bit_count(2));
    set(emit(is_signed() ? Op::shift_right_signed : Op::shift_right_unsigned, emit(Op::shift_left, source(1), spare),
             spare));
  }

  void bit_mask() {
    set(emit(Op::shift_left, emit(Op::subtract, emit(Op::shift_left, number(1), bit_count(2)), number(1)),
             bit_count(1)));
  }

  void leading_one() {
    if (is_signed() || in_.predicate(0).slot != kConstantSlot) return lift_unknown(machine_, in_);
    const Reg zeros = emit(Op::leading_zeros, source(1));
    const Reg position = emit(Op::subtract, number(31), zeros);
    set(in_.has("SH") ? builder_.select(builder_.equal(32, source(1), number(0)), position, zeros) : position);
  }

  Slot first_predicate() const { return in_.name.starts_with('U') ? kFirstUniformPredicate : kFirstPredicate; }

  // `.B1` to `.B3` choose the byte that holds the predicates.
  static unsigned shift_of(std::string_view suffix) {
    return suffix.ends_with("B1") ? 8 : suffix.ends_with("B2") ? 16 : suffix.ends_with("B3") ? 24 : 0;
  }

  // P2R d, PR, a, mask
  void pack() {
    if (in_.value(3).kind != SassOperand::Kind::integer) return lift_unknown(machine_, in_);
    const std::uint64_t mask = in_.value(3).bits & 0x7fU;
    const unsigned shift = shift_of(in_.modifiers);
    Reg value = emit(Op::bit_and, source(2), number(~(mask << shift)));
    for (unsigned bit = 0; (mask >> bit) != 0; ++bit) {
      if (((mask >> bit) & 1U) != 0)
        value = emit(Op::bit_or, value,
                     builder_.select(machine_.slot(first_predicate() + bit), number(1ULL << (bit + shift)), number(0)));
    }
    set(value);
  }

  // R2P PR, a, mask
  void unpack() {
    const std::uint64_t mask = in_.value(2).kind == SassOperand::Kind::integer ? in_.value(2).bits & 0x7fU : 0x7fU;
    for (unsigned bit = 0; (mask >> bit) != 0; ++bit) {
      if (((mask >> bit) & 1U) != 0)
        machine_.write_slot(first_predicate() + bit,
                            emit(Op::shift_right_unsigned, source(1), number(bit + shift_of(in_.value(1).text))));
    }
  }

  Machine& machine_;
  Builder& builder_;
  const SassInstruction& in_;
  unsigned width_;
  std::array<Term, 5> terms_{};
  std::size_t term_count_ = 0;
};

}  // namespace

std::uint32_t relations_in(const SassInstruction& instruction) {
  static constexpr std::array<std::string_view, 16> kByRelations{"F",   "LT",  "EQ",  "LE",  "GT",  "NE",  "GE",  "NUM",
                                                                 "NAN", "LTU", "EQU", "LEU", "GTU", "NEU", "GEU", "T"};
  static_assert(kLess == 1 && kEqual == 2 && kGreater == 4 && kUnordered == 8);
  const auto* const found =
      std::ranges::find_if(kByRelations, [&](std::string_view name) { return instruction.has(name); });
  return (found - kByRelations.begin()) % std::ssize(kByRelations);
}

void set_predicates(Machine& machine, const SassInstruction& instruction, Reg holds) {
  Builder& builder = machine.builder;
  const Op op = instruction.has("OR") ? Op::bit_or : instruction.has("XOR") ? Op::bit_xor : Op::bit_and;
  const Reg other = machine.predicate(instruction.predicate(2));
  const auto joined = [&](Reg value) {
    return op == Op::bit_and && other == builder.constant(1) ? value : builder.emit(op, 1, value, other);
  };
  if (instruction.predicate(1).slot != kConstantSlot)
    machine.write(instruction.predicate(1), joined(builder.negate(holds)));
  machine.write(instruction.predicate(0), joined(holds));
}

bool lift_integer_arithmetic(Machine& machine, const SassInstruction& instruction) {
  return IntegerLifter(machine, instruction).lift();
}

}  // namespace whyhang::barrier
