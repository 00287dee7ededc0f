// Lowers the PTX instructions that only compute.

#include "analyzer/barrier/ir/arithmetic.h"
#include "analyzer/barrier/read/ptx_statement.h"

namespace whyhang::barrier {
namespace {

Op binary_op_of(std::string_view name, PtxType type) {
  struct Forms {
    std::string_view name;
    Op if_unsigned, if_signed, if_float;
  };
  static constexpr std::array<Forms, 12> kForms{{
      {"add", Op::add, Op::add, Op::float_add},
      {"and", Op::bit_and, Op::bit_and, Op::opaque},
      {"shl", Op::shift_left, Op::shift_left, Op::opaque},
      {"shr", Op::shift_right_unsigned, Op::shift_right_signed, Op::opaque},
      {"sub", Op::subtract, Op::subtract, Op::float_subtract},
      {"or", Op::bit_or, Op::bit_or, Op::opaque},
      {"xor", Op::bit_xor, Op::bit_xor, Op::opaque},
      {"mul", Op::multiply, Op::multiply, Op::float_multiply},
      {"div", Op::divide_unsigned, Op::divide_signed, Op::float_divide},
      {"rem", Op::remainder_unsigned, Op::remainder_signed, Op::opaque},
      {"min", Op::min_unsigned, Op::min_signed, Op::float_min},
      {"max", Op::max_unsigned, Op::max_signed, Op::float_max},
  }};
  const auto* const forms = std::ranges::find(kForms, name, &Forms::name);
  if (forms == kForms.end() || type.kind == 'x' || type.bits > 64) return Op::opaque;
  return type.kind == 'f' ? forms->if_float : type.kind == 's' ? forms->if_signed : forms->if_unsigned;
}

class PtxArithmetic {
 public:
  PtxArithmetic(Builder& builder, const PtxStatement& statement)
      : builder_(builder), in_(statement), type_(statement.type()), width_(std::min(type_.bits, 64U)) {}

  void lower() {
    const std::string_view name = in_.name;
    if (in_.operands.size() < (name == "activemask" ? 1 : 2) || in_.operands[0].is_address) return;
    if (name == "mov" && type_.bits <= 64) return lower_move();
    if (name == "setp" && type_.kind != 'x') return lower_comparison();
    if (const Reg value = is_modelled() ? value_of(name) : kUndefined) return builder_.assign(in_[0], value);

    std::vector<Reg> inputs(in_.elements.begin() + static_cast<std::ptrdiff_t>(in_.operands[0].count),
                            in_.elements.end());
    // Matrix instructions and the old shuffles and votes mix the lanes' values.
    if (in_.has("sync") || name == "activemask" || name == "shfl" || name == "vote") {
      inputs.push_back(builder_.special(Special::unknown_of_thread));
    }
    const Reg value = builder_.opaque(inputs);
    for (const Reg target : in_.elements_of(0)) builder_.assign(target, value);
  }

 private:
  Reg number(std::uint64_t value) { return builder_.constant(value); }
  Reg emit(Op op, Reg a, Reg b = kUndefined, Reg c = kUndefined) { return builder_.emit(op, width_, a, b, c); }
  bool is_signed() const { return type_.kind == 's'; }
  bool is_float() const { return type_.kind == 'f'; }

  bool is_modelled() const {
    return !in_.has("sat") &&
           std::ranges::none_of(in_.types, [](PtxType type) { return type.kind == 'x' || type.bits > 64; });
  }

  Reg widen(Reg value, PtxType type) {
    return type.bits == 64 ? value
                           : builder_.emit(type.kind == 's' ? Op::sign_extend : Op::zero_extend, type.bits, value);
  }

  // `mov` also packs a vector into one register, and unpacks it.
  void lower_move() {
    const auto targets = in_.elements_of(0);
    const auto sources = in_.elements_of(1);
    const unsigned part = std::max<unsigned>(1, width_ / std::max(targets.size(), sources.size()));
    if (targets.size() == sources.size()) {
      for (std::size_t index = 0; index < targets.size(); ++index) builder_.assign(targets[index], sources[index]);
    } else if (targets.size() > 1) {
      for (std::size_t index = 0; index < targets.size(); ++index) {
        builder_.assign(targets[index], emit(Op::shift_right_unsigned, sources[0], number(index * part)));
      }
    } else {
      Reg packed = number(0);
      for (std::size_t index = 0; index < sources.size(); ++index) {
        const Reg bits = builder_.emit(Op::zero_extend, part, sources[index]);
        packed = emit(Op::bit_or, packed, emit(Op::shift_left, bits, number(index * part)));
      }
      builder_.assign(targets[0], packed);
    }
  }

  Reg compare(PtxType type) {
    const Op op = type.kind == 'f' ? Op::compare_float : type.kind == 's' ? Op::compare_signed : Op::compare_unsigned;
    return builder_.emit_with(op, std::min(type.bits, 64U), in_.modifiers.empty() ? 0 : relations_of(in_.modifiers[0]),
                              in_[1], in_[2]);
  }

  Reg join_with_last(Reg holds) {
    if (in_.operands.size() < 4) return holds;
    return builder_.emit(in_.has("and") ? Op::bit_and : in_.has("or") ? Op::bit_or : Op::bit_xor, 1, holds, in_[3]);
  }

  void lower_comparison() {
    const Reg holds = compare(type_);
    const Reg first = join_with_last(holds);
    if (in_.elements_of(0).size() > 1) builder_.assign(in_.elements_of(0)[1], join_with_last(builder_.negate(holds)));
    builder_.assign(in_[0], first);
  }

  Reg product() {
    if (is_float()) return emit(Op::float_multiply, in_[1], in_[2]);
    if (in_.has("hi")) return emit(is_signed() ? Op::multiply_high_signed : Op::multiply_high_unsigned, in_[1], in_[2]);
    if (!in_.has("wide")) return emit(Op::multiply, in_[1], in_[2]);
    width_ = std::min(2 * width_, 64U);
    return emit(Op::multiply, widen(in_[1], type_), widen(in_[2], type_));
  }

  Reg round_if_asked(Reg value, unsigned width) {
    constexpr std::array<std::string_view, 4> kRoundings{"rni", "rzi", "rmi", "rpi"};
    for (std::uint32_t mode = 0; mode < kRoundings.size(); ++mode) {
      if (in_.has(kRoundings[mode])) return builder_.emit_with(Op::float_round, width, mode, value);
    }
    return value;
  }

  Reg conversion() {
    const PtxType from = in_.type(1);
    if (in_.types.size() != 2) return kUndefined;
    if (from.kind != 'f') {
      const Reg value = widen(in_[1], from);
      if (is_float()) return builder_.emit_with(Op::float_from_int, width_, from.kind == 's' ? 1 : 0, value);
      return width_ < from.bits ? widen(value, type_) : value;
    }
    const Reg value = round_if_asked(in_[1], from.bits);
    if (!is_float()) return builder_.emit(Op::float_to_int, from.bits, value);
    return from.bits == width_ ? value : emit(Op::float_resize, value);
  }

  Reg field_mask(Reg length) { return emit(Op::subtract, emit(Op::shift_left, number(1), length), number(1)); }
  Reg low_byte(Reg value) { return builder_.emit(Op::zero_extend, 8, value); }

  Reg extracted_field() {
    const Reg length = low_byte(in_[3]);
    const Op shift = is_signed() ? Op::shift_right_signed : Op::shift_right_unsigned;
    const Reg field = emit(Op::bit_and, emit(shift, in_[1], low_byte(in_[2])), field_mask(length));
    if (!is_signed()) return field;
    const Reg spare = emit(Op::max_signed, emit(Op::subtract, number(width_), length), number(0));
    return emit(shift, emit(Op::shift_left, field, spare), spare);
  }

  Reg inserted_field() {
    const Reg position = low_byte(in_[3]);
    const Reg mask = emit(Op::shift_left, field_mask(low_byte(in_[4])), position);
    const Reg changes = emit(Op::bit_xor, emit(Op::shift_left, in_[1], position), in_[2]);
    return emit(Op::bit_xor, in_[2], emit(Op::bit_and, changes, mask));
  }

  Reg funnel_shift() {
    const Reg amount =
        in_.has("clamp") ? emit(Op::min_unsigned, in_[3], number(32)) : emit(Op::bit_and, in_[3], number(31));
    const Reg rest = emit(Op::subtract, number(32), amount);
    const bool goes_left = in_.has("l");
    return emit(Op::bit_or, emit(Op::shift_left, in_[2], goes_left ? amount : rest),
                emit(Op::shift_right_unsigned, in_[1], goes_left ? rest : amount));
  }

  Reg highest_bit() {
    const Reg zeros = emit(Op::leading_zeros, in_[1]);
    const Reg is_zero = builder_.equal(width_, in_[1], number(0));
    return builder_.select(is_zero, number(~0ULL),
                           in_.has("shiftamt") ? zeros : emit(Op::subtract, number(width_ - 1), zeros));
  }

  Reg space_test() {
    const Reg region = builder_.emit(Op::divide_unsigned, 64, in_[1], number(kSpaceBytes));
    const bool is_global = in_.has("global");
    const Space space = is_global           ? Space::global
                        : in_.has("shared") ? Space::shared
                        : in_.has("local")  ? Space::local
                                            : Space::parameter;
    return builder_.emit_with(Op::compare_unsigned, 64, is_global ? kEqual | kGreater : kEqual, region,
                              number(static_cast<std::uint64_t>(space)));
  }

  Reg in_other_block() {
    const Reg rank = emit(Op::bit_and, emit(Op::shift_left, in_[2], number(kRankShift)), number(kRankBits));
    return emit(Op::bit_or, emit(Op::bit_and, in_[1], number(~kRankBits)), rank);
  }

  Reg sign_bit() { return number(1ULL << (width_ - 1)); }
  Reg negation() { return is_float() ? emit(Op::bit_xor, in_[1], sign_bit()) : emit(Op::subtract, number(0), in_[1]); }

  // Returns kUndefined for an instruction that is not modelled.
  Reg value_of(std::string_view name) {
    if (name == "mul") return product();
    if (name == "mad" || name == "fma") {
      const Reg first = product();
      return emit(is_float() ? Op::float_add : Op::add, first, in_[3]);
    }
    if (const Op op = binary_op_of(name, type_); op != Op::opaque && in_.operands.size() == 3)
      return emit(op, in_[1], in_[2]);
    if (name == "selp") return builder_.select(in_[3], in_[1], in_[2]);
    if (name == "cvt") return conversion();
    if (name == "cvta") return in_[1];
    if (name == "mapa") return in_other_block();
    if (name == "getctarank")
      return emit(Op::shift_right_unsigned, emit(Op::bit_and, in_[1], number(kRankBits)), number(kRankShift));
    if (name == "not") return emit(Op::bit_xor, in_[1], number(~0ULL));
    if (name == "cnot") return builder_.equal(width_, in_[1], number(0));
    if (name == "neg") return negation();
    if (name == "abs") return emit(is_float() ? Op::float_max : Op::max_signed, in_[1], negation());
    if (name == "rcp" && is_float()) return emit(Op::float_divide, number(bits_of_real(1, width_)), in_[1]);
    if (name == "set" && !is_float())
      return builder_.select(join_with_last(compare(in_.type(1))), number(~0ULL), number(0));
    if (name == "popc") return emit(Op::count_ones, in_[1]);
    if (name == "clz") return emit(Op::leading_zeros, in_[1]);
    if (name == "brev") return emit(Op::reverse_bits, in_[1]);
    if (name == "bfind" && !is_signed()) return highest_bit();
    if (name == "bfe") return extracted_field();
    if (name == "bfi") return inserted_field();
    if (name == "shf") return funnel_shift();
    if (name == "prmt" && in_.modifiers.empty()) return emit(Op::permute_bytes, in_[1], in_[2], in_[3]);
    if (name == "mul24" && in_.has("lo"))
      return emit(Op::multiply, widen(in_[1], {type_.kind, 24}), widen(in_[2], {type_.kind, 24}));
    if (name == "isspacep") return space_test();
    return kUndefined;
  }

  Builder& builder_;
  const PtxStatement& in_;
  PtxType type_;
  unsigned width_;
};

}  // namespace

std::uint32_t relations_of(std::string_view comparison) {
  static constexpr std::array<std::pair<std::string_view, std::uint32_t>, 12> kComparisons{{
      {"eq", kEqual},
      {"ne", kLess | kGreater},
      {"lt", kLess},
      {"lo", kLess},
      {"le", kLess | kEqual},
      {"ls", kLess | kEqual},
      {"gt", kGreater},
      {"hi", kGreater},
      {"ge", kGreater | kEqual},
      {"hs", kGreater | kEqual},
      {"num", kLess | kEqual | kGreater},
      {"nan", kUnordered},
  }};
  for (const auto& [name, relations] : kComparisons) {
    if (comparison.starts_with(name)) return comparison.ends_with('u') ? relations | kUnordered : relations;
  }
  return 0;
}

Op combining_op_of(const PtxStatement& statement) {
  for (const std::string_view modifier : statement.modifiers) {
    if (const Op op = binary_op_of(modifier, statement.type()); op != Op::opaque) return op;
  }
  return Op::opaque;
}

void lower_ptx_arithmetic(Builder& builder, const PtxStatement& statement) {
  PtxArithmetic(builder, statement).lower();
}

}  // namespace whyhang::barrier
