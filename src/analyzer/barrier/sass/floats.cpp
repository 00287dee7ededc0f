// Lifts the machine instructions that compute on floats, and those that are not modelled.
//
// Floats matter more here than in PTX, since an integer division is a reciprocal that is then corrected.

#include <algorithm>
#include <bit>
#include <cmath>

#include "analyzer/barrier/ir/arithmetic.h"
#include "analyzer/barrier/sass/machine.h"
#include "analyzer/ingest/io/cursor.h"

namespace whyhang::barrier {
namespace {

bool has_any(const SassInstruction& instruction, std::initializer_list<std::string_view> modifiers) {
  return std::ranges::any_of(modifiers, [&](std::string_view modifier) { return instruction.has(modifier); });
}

std::optional<std::uint64_t> bits_of_half(const SassOperand& operand) {
  const auto value = std::bit_cast<double>(operand.bits);
  if (operand.kind != SassOperand::Kind::real || !(std::abs(value) < 0x1p16)) return std::nullopt;
  const int exponent = std::max(-14, value == 0 ? -14 : std::ilogb(value));
  const auto size = static_cast<std::uint64_t>((1024.0 * (exponent + 14)) + std::ldexp(std::abs(value), 10 - exponent));
  return size | (std::signbit(value) ? 0x8000U : 0U);
}

class FloatLifter {
 public:
  FloatLifter(Machine& machine, const SassInstruction& instruction)
      : machine_(machine),
        builder_(machine.builder),
        in_(instruction),
        name_(operation_of(instruction)),
        width_(name_.starts_with('D') || in_.has("F64") ? 64 : 32) {}

  bool lift() {
    if (name_ == "HFMA2") return load_constant();
    const bool is_narrow = has_any(in_, {"F16", "BF16", "U8", "S8", "U16", "S16"});
    if (is_narrow || !in_.value(1).text.empty()) return false;
    if (name_ == "I2F" || name_ == "I2FP") return from_integer();
    if (name_ == "F2I") return to_integer();
    if (name_ == "FRND") return set(rounded());
    if (name_ == "FSEL") return set(builder_.select(machine_.predicate(in_.predicate(0)), source(1), source(2)));
    if ((name_ == "FSETP" || name_ == "DSETP") && !has_any(in_, {"MIN", "MAX"})) {
      set_predicates(machine_, in_,
                     builder_.emit_with(Op::compare_float, width_, relations_in(in_), source(0), source(1)));
      return true;
    }
    if (name_ == "MUFU")
      return in_.has("RCP") && set(emit(Op::float_divide, builder_.constant(bits_of_real(1, 32)), source(1)));
    if (name_ == "F2F") return resize();
    if (!in_.modifiers.empty() && in_.modifiers != ".FTZ") return false;
    if (name_ == "FADD" || name_ == "DADD") return set(emit(Op::float_add, source(1), source(2)));
    if (name_ == "FMUL" || name_ == "DMUL") return set(emit(Op::float_multiply, source(1), source(2)));
    if (name_ == "FFMA" || name_ == "DFMA")
      return set(builder_.emit(Op::float_multiply_add, width_, source(1), source(2), source(3)));
    if (name_ != "FMNMX") return false;
    return set(emit(in_.predicate(0).is_inverted ? Op::float_max : Op::float_min, source(1), source(2)),
               in_.predicate(0).slot == kConstantSlot);
  }

 private:
  Reg emit(Op op, Reg a, Reg b) { return builder_.emit(op, width_, a, b); }
  Reg source(std::size_t index) { return machine_.real(in_.value(index), width_); }

  bool set(Reg value, bool is_right = true) {
    if (is_right) machine_.write(in_.value(0), value, width_);
    return is_right;
  }

  // Compilers load a constant as 0 * 0 + two halves, to spare the integer units.
  bool load_constant() {
    const auto high = bits_of_half(in_.value(3));
    const auto low = bits_of_half(in_.value(4));
    const bool is_product_zero = in_.value(1).slot == kConstantSlot && in_.value(2).slot == kConstantSlot &&
                                 in_.value(2).kind == SassOperand::Kind::reg;
    return is_product_zero && high && low && !in_.has("BF16_V2") && set(builder_.constant((*high << 16U) | *low));
  }

  Reg rounded() {
    const Rounding rounding = in_.has("TRUNC")   ? Rounding::toward_zero
                              : in_.has("FLOOR") ? Rounding::down
                              : in_.has("CEIL")  ? Rounding::up
                                                 : Rounding::nearest;
    return builder_.emit_with(Op::float_round, width_, static_cast<std::uint32_t>(rounding), source(1));
  }

  bool is_signed() const { return !has_any(in_, {"U32", "U64"}); }
  unsigned integer_width() const { return has_any(in_, {"U64", "S64"}) ? 64 : 32; }

  bool from_integer() {
    const Reg whole = builder_.emit(is_signed() ? Op::sign_extend : Op::zero_extend, integer_width(),
                                    machine_.integer(in_.value(1), integer_width()));
    return set(builder_.emit_with(Op::float_from_int, width_, is_signed() ? 1 : 0, whole));
  }

  bool to_integer() {
    Reg whole = builder_.emit(Op::float_to_int, width_, rounded());
    if (integer_width() == 32) {
      whole = builder_.emit(Op::max_signed, 64, whole, builder_.constant(is_signed() ? as_signed(1U << 31U, 32) : 0));
      whole = builder_.emit(Op::min_signed, 64, whole, builder_.constant(low_bits(~0ULL, is_signed() ? 31 : 32)));
    }
    machine_.write(in_.value(0), whole, integer_width());
    return true;
  }

  bool resize() {
    if (in_.modifiers != ".F64.F32" && in_.modifiers != ".F32.F64") return false;
    width_ = in_.modifiers.starts_with(".F64") ? 64 : 32;
    return set(builder_.emit(Op::float_resize, width_, machine_.real(in_.value(1), width_ == 64 ? 32 : 64)));
  }

  Machine& machine_;
  Builder& builder_;
  const SassInstruction& in_;
  std::string_view name_;
  unsigned width_;
};

// The number after the first `x` of modifiers such as `.64x128x16` or `.x32`.
unsigned number_after_x(std::string_view modifiers) {
  const std::string_view rest = modifiers.substr(std::min(modifiers.find('x'), modifiers.size() - 1) + 1);
  return std::min(parse_number<unsigned>(rest.substr(0, rest.find_first_of("x."))).value_or(1), 256U);
}

unsigned registers_written_by(const SassInstruction& in) {
  const std::string_view name = operation_of(in);
  if (in.modifiers.empty()) return name.starts_with('D') ? 2 : 1;
  if (name.ends_with("GMMA")) return number_after_x(in.modifiers) / (in.has("F32") || name == "IGMMA" ? 2 : 4);
  if (name.ends_with("MMA")) return (name == "HMMA" && !in.has("F32")) || in.has("8816") || in.has("884") ? 2 : 4;
  if (name == "LDTM")
    return number_after_x(in.modifiers.substr(in.modifiers.rfind('.'))) * (in.has("16dp256bit")   ? 4
                                                                           : in.has("16dp128bit") ? 2
                                                                                                  : 1);
  if (name == "LDSM") return in.has("4") ? 4 : in.has("2") ? 2 : 1;
  if (has_any(in, {"128", "F32x4", "F16x8", "BF16x8"})) return 4;
  if (name == "F2F") return in.modifiers.starts_with(".F64") ? 2 : 1;
  if (name == "F2I") return has_any(in, {"U64", "S64"}) ? 2 : 1;
  if (name == "I2F") return in.has("F64") ? 2 : 1;
  return name.starts_with('D') || has_any(in, {"64", "F64", "U64", "S64", "F32x2", "F16x4", "BF16x4"}) ? 2 : 1;
}

}  // namespace

bool lift_float_arithmetic(Machine& machine, const SassInstruction& instruction) {
  return FloatLifter(machine, instruction).lift();
}

void lift_unknown(Machine& machine, const SassInstruction& instruction) {
  using enum SassOperand::Kind;
  const std::string_view name = operation_of(instruction);
  const SassOperand::Kind first = instruction.operands[0].kind;
  if ((first != reg && first != predicate) || name == "NANOSLEEP") return;
  const bool sets_only_predicates =
      first == predicate && (name.find("SETP") != std::string_view::npos || name == "FCHK");
  const std::size_t predicates = instruction.predicates_before(sets_only_predicates ? 0 : 1);
  const bool reads_pairs = name.starts_with('D') || instruction.has("F64");
  std::vector<Reg> inputs;
  for (const SassOperand& operand :
       instruction.all().subspan(predicates + (sets_only_predicates || instruction.value_count() == 0 ? 0 : 1))) {
    if (operand.kind != other && operand.kind != integer && operand.kind != real)
      inputs.push_back(machine.plain(operand, reads_pairs ? 64 : 32));
  }
  // Only arithmetic is known to give lanes with equal operands equal results.
  const bool is_arithmetic = name.find_first_of("DFHIV") == 0 || name == "MUFU" || name == "PRMT";
  if (!is_arithmetic || name.ends_with("MMA")) inputs.push_back(machine.builder.special(Special::unknown_of_thread));
  const Reg value = machine.builder.opaque(inputs);
  for (std::size_t index = 0; index < predicates; ++index) machine.write(instruction.predicate(index), value);
  const unsigned count = sets_only_predicates ? 0 : registers_written_by(instruction);
  for (unsigned index = 0; index < count; ++index) machine.write_word(instruction.value(0), index, value);
}

}  // namespace whyhang::barrier
