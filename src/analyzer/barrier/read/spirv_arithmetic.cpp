// Lowers the SPIR-V instructions that only compute.

#include <spirv/unified1/OpenCL.std.h>

#include <algorithm>

#include "analyzer/barrier/read/spirv_frame.h"

namespace whyhang::barrier {
namespace {

struct Form {
  std::uint32_t opcode;
  Op op;
  std::uint32_t detail = 0;
};

constexpr std::uint32_t kUnequal = kLess | kGreater;

constexpr auto kBinaryForms = std::to_array<Form>({
    {spv::OpIAdd, Op::add},
    {spv::OpISub, Op::subtract},
    {spv::OpIMul, Op::multiply},
    {spv::OpUDiv, Op::divide_unsigned},
    {spv::OpSDiv, Op::divide_signed},
    {spv::OpUMod, Op::remainder_unsigned},
    {spv::OpSRem, Op::remainder_signed},
    {spv::OpShiftLeftLogical, Op::shift_left},
    {spv::OpShiftRightLogical, Op::shift_right_unsigned},
    {spv::OpShiftRightArithmetic, Op::shift_right_signed},
    {spv::OpBitwiseAnd, Op::bit_and},
    {spv::OpBitwiseOr, Op::bit_or},
    {spv::OpBitwiseXor, Op::bit_xor},
    {spv::OpLogicalAnd, Op::bit_and},
    {spv::OpLogicalOr, Op::bit_or},
    {spv::OpLogicalNotEqual, Op::bit_xor},
    {spv::OpLogicalEqual, Op::compare_unsigned, kEqual},
    {spv::OpIEqual, Op::compare_unsigned, kEqual},
    {spv::OpPtrEqual, Op::compare_unsigned, kEqual},
    {spv::OpINotEqual, Op::compare_unsigned, kUnequal},
    {spv::OpPtrNotEqual, Op::compare_unsigned, kUnequal},
    {spv::OpULessThan, Op::compare_unsigned, kLess},
    {spv::OpULessThanEqual, Op::compare_unsigned, kLess | kEqual},
    {spv::OpUGreaterThan, Op::compare_unsigned, kGreater},
    {spv::OpUGreaterThanEqual, Op::compare_unsigned, kGreater | kEqual},
    {spv::OpSLessThan, Op::compare_signed, kLess},
    {spv::OpSLessThanEqual, Op::compare_signed, kLess | kEqual},
    {spv::OpSGreaterThan, Op::compare_signed, kGreater},
    {spv::OpSGreaterThanEqual, Op::compare_signed, kGreater | kEqual},
    {spv::OpFAdd, Op::float_add},
    {spv::OpFSub, Op::float_subtract},
    {spv::OpFMul, Op::float_multiply},
    {spv::OpFDiv, Op::float_divide},
    {spv::OpFOrdEqual, Op::compare_float, kEqual},
    {spv::OpFUnordEqual, Op::compare_float, kEqual | kUnordered},
    {spv::OpFOrdNotEqual, Op::compare_float, kUnequal},
    {spv::OpFUnordNotEqual, Op::compare_float, kUnequal | kUnordered},
    {spv::OpFOrdLessThan, Op::compare_float, kLess},
    {spv::OpFUnordLessThan, Op::compare_float, kLess | kUnordered},
    {spv::OpFOrdGreaterThan, Op::compare_float, kGreater},
    {spv::OpFUnordGreaterThan, Op::compare_float, kGreater | kUnordered},
    {spv::OpFOrdLessThanEqual, Op::compare_float, kLess | kEqual},
    {spv::OpFUnordLessThanEqual, Op::compare_float, kLess | kEqual | kUnordered},
    {spv::OpFOrdGreaterThanEqual, Op::compare_float, kGreater | kEqual},
    {spv::OpFUnordGreaterThanEqual, Op::compare_float, kGreater | kEqual | kUnordered},
});

constexpr auto kOpenClForms = std::to_array<Form>({
    {OpenCLLIB::SMin, Op::min_signed},
    {OpenCLLIB::UMin, Op::min_unsigned},
    {OpenCLLIB::SMax, Op::max_signed},
    {OpenCLLIB::UMax, Op::max_unsigned},
    {OpenCLLIB::SMul_hi, Op::multiply_high_signed},
    {OpenCLLIB::UMul_hi, Op::multiply_high_unsigned},
    {OpenCLLIB::SMul24, Op::multiply},
    {OpenCLLIB::UMul24, Op::multiply},
    {OpenCLLIB::Clz, Op::leading_zeros},
    {OpenCLLIB::Popcount, Op::count_ones},
    {OpenCLLIB::Fmin, Op::float_min},
    {OpenCLLIB::Fmax, Op::float_max},
    {OpenCLLIB::Ceil, Op::float_round, static_cast<std::uint32_t>(Rounding::up)},
    {OpenCLLIB::Floor, Op::float_round, static_cast<std::uint32_t>(Rounding::down)},
    {OpenCLLIB::Trunc, Op::float_round, static_cast<std::uint32_t>(Rounding::toward_zero)},
    {OpenCLLIB::Rint, Op::float_round, static_cast<std::uint32_t>(Rounding::nearest)},
});

const Form* find_form(std::span<const Form> forms, std::uint32_t opcode) {
  const auto found = std::ranges::find(forms, opcode, &Form::opcode);
  return found == forms.end() ? nullptr : &*found;
}

class SpirvArithmetic {
 public:
  SpirvArithmetic(SpirvFrame& frame, const SpirvInstruction& instruction)
      : frame_(frame), builder_(frame.builder), in_(instruction), scalars_(frame.scalars_of(instruction[1])) {}

  void lower() {
    if (scalars_.empty()) return;
    if (const auto regs = rearranged()) return frame_.define(in_[2], *regs);
    Regs results;
    for (component_ = 0; component_ < scalars_.size(); ++component_) {
      const Reg result = in_.opcode() == spv::OpExtInst ? library_result() : core_result();
      if (result == kUndefined) return frame_.define_opaque(in_, unknown_inputs());
      results.push_back(result);
    }
    frame_.define(in_[2], results);
  }

 private:
  Reg operand(std::size_t index) { return frame_.value(in_[index], component_); }
  unsigned result_width() const { return scalars_[component_].width; }
  Reg emit(Op op, Reg a, Reg b = kUndefined) { return builder_.emit(op, result_width(), a, b); }
  Reg extended(std::size_t index) {
    return builder_.emit(Op::sign_extend, frame_.width_of(in_[index]), operand(index));
  }

  bool is_narrow_float(SpirvId id) const {
    const auto& scalars = frame_.module.type_of(id).scalars;
    return !scalars.empty() && scalars[0].kind == Field::Kind::real && scalars[0].width < 32;
  }

  // The operands of an unknown instruction cannot be told from its literals, so its result may be anything.
  Regs unknown_inputs() {
    const std::uint32_t opcode = in_.opcode();
    const bool is_elementwise = opcode >= spv::OpConvertFToU && opcode <= spv::OpBitCount;
    if (opcode == spv::OpUndef) return {};
    if (!is_elementwise && opcode != spv::OpExtInst) return {builder_.special(Special::unknown_of_thread)};
    // Some of the library's loads and stores end in a literal.
    const bool is_vector_access =
        opcode == spv::OpExtInst && in_[4] >= OpenCLLIB::Vloadn && in_[4] <= OpenCLLIB::Vstorea_halfn_r;
    if (is_vector_access || opcode == spv::OpGenericCastToPtrExplicit)
      return {builder_.special(Special::unknown_of_thread)};
    return joined(opcode == spv::OpExtInst ? 5 : 3, in_.size());
  }

  // Where the part that these literal indices name begins among the scalars of a composite.
  std::size_t position_in(SpirvId composite, std::size_t first_index) const {
    const SpirvModule& module = frame_.module;
    const SpirvType* type = &module.type_of(composite);
    std::size_t position = 0;
    for (std::size_t index = first_index; index < in_.size(); ++index) {
      if (type->element != 0) {
        type = &module.type(type->element);
        position += in_[index] * type->scalars.size();
        continue;
      }
      if (in_[index] >= type->members.size())
        throw Malformed("a SPIR-V instruction names a member that does not exist");
      for (std::size_t member = 0; member < in_[index]; ++member)
        position += module.type(type->members[member].type).scalars.size();
      type = &module.type(type->members[in_[index]].type);
    }
    return position;
  }

  Regs joined(std::size_t first, std::size_t end) {
    Regs regs;
    for (std::size_t index = first; index < end; ++index) {
      const Regs& part = frame_.values(in_[index]);
      regs.insert(regs.end(), part.begin(), part.end());
    }
    return regs;
  }

  Reg is_index(std::size_t operand_index, std::size_t position) {
    return builder_.equal(64, frame_.value(in_[operand_index]), builder_.constant(position));
  }

  // A bit cast between different numbers of components.
  Regs regrouped(const Regs& parts, unsigned from) {
    const unsigned to = scalars_[0].width;
    Regs regs;
    for (std::size_t index = 0; index < scalars_.size(); ++index) {
      Reg bits = builder_.constant(0);
      for (std::size_t bit = index * to; bit < (index + 1) * to && bit / from < parts.size(); bit += from) {
        const Reg part =
            builder_.emit(Op::shift_right_unsigned, from, parts[bit / from], builder_.constant(bit % from));
        bits =
            builder_.emit(Op::bit_or, to, bits, builder_.emit(Op::shift_left, to, part, builder_.constant(bit % to)));
      }
      regs.push_back(bits);
    }
    return regs;
  }

  // The result of an instruction that only moves scalars about.
  std::optional<Regs> rearranged() {
    Regs regs;
    switch (in_.opcode()) {
      case spv::OpCompositeConstruct: return joined(3, in_.size());
      case spv::OpCompositeExtract:
        for (std::size_t index = 0; index < scalars_.size(); ++index)
          regs.push_back(frame_.value(in_[3], position_in(in_[3], 4) + index));
        return regs;
      case spv::OpCompositeInsert: {
        regs = frame_.values(in_[4]);
        std::size_t position = position_in(in_[4], 5);
        for (const Reg part : frame_.values(in_[3])) {
          if (position < regs.size()) regs[position++] = part;
        }
        return regs;
      }
      case spv::OpVectorShuffle: {
        const Regs both = joined(3, 5);
        for (std::size_t index = 5; index < in_.size(); ++index)
          regs.push_back(in_[index] < both.size() ? both[in_[index]] : kUndefined);
        return regs;
      }
      case spv::OpVectorExtractDynamic:
        regs = {frame_.value(in_[3])};
        for (std::size_t index = 1; index < frame_.values(in_[3]).size(); ++index) {
          regs[0] = builder_.select(is_index(4, index), frame_.value(in_[3], index), regs[0]);
        }
        return regs;
      case spv::OpBitcast:
        regs = frame_.values(in_[3]);
        return regs.size() == scalars_.size() ? regs : regrouped(regs, frame_.width_of(in_[3]));
      case spv::OpAny:
      case spv::OpAll:
        regs = {frame_.value(in_[3])};
        for (const Reg part : frame_.values(in_[3]))
          regs[0] = emit(in_.opcode() == spv::OpAny ? Op::bit_or : Op::bit_and, regs[0], part);
        return regs;
      default: return std::nullopt;
    }
  }

  // These two return kUndefined for an instruction that is not modelled.
  Reg library_result() {
    if (in_.size() < 6 || frame_.module.definition_of(in_[3]).string_at(2) != "OpenCL.std" || is_narrow_float(in_[2]))
      return kUndefined;
    if (const Form* form = find_form(kOpenClForms, in_[4])) {
      return builder_.emit_with(form->op, result_width(), form->detail, operand(5),
                                in_.size() > 6 ? operand(6) : kUndefined);
    }
    switch (in_[4]) {
      case OpenCLLIB::SAbs:
        return emit(Op::max_signed, operand(5), emit(Op::subtract, builder_.constant(0), operand(5)));
      case OpenCLLIB::SClamp: return emit(Op::min_signed, emit(Op::max_signed, operand(5), operand(6)), operand(7));
      case OpenCLLIB::UClamp: return emit(Op::min_unsigned, emit(Op::max_unsigned, operand(5), operand(6)), operand(7));
      case OpenCLLIB::SMad24:
      case OpenCLLIB::UMad24: return emit(Op::add, emit(Op::multiply, operand(5), operand(6)), operand(7));
      default: return kUndefined;
    }
  }

  Reg moved_result() {
    switch (in_.opcode()) {
      case spv::OpCopyObject:
      case spv::OpExpectKHR:
      case spv::OpPtrCastToGeneric:
      case spv::OpGenericCastToPtr:
      case spv::OpGenericCastToPtrExplicit:
      case spv::OpPtrCastToCrossWorkgroupINTEL:
      case spv::OpCrossWorkgroupCastToPtrINTEL:
      case spv::OpConvertUToPtr: return operand(3);
      case spv::OpSelect: return builder_.select(operand(3), operand(4), operand(5));
      case spv::OpVectorInsertDynamic:
        return builder_.select(is_index(5, component_), frame_.value(in_[4]), operand(3));
      default: return kUndefined;
    }
  }

  Reg core_result() {
    if (const Reg moved = moved_result()) return moved;
    const std::uint32_t opcode = in_.opcode();
    if (opcode < spv::OpConvertFToU || in_.size() < 4 || is_narrow_float(in_[2])) return kUndefined;
    const Form* form = find_form(kBinaryForms, opcode);
    if ((form == nullptr && opcode > spv::OpBitCount) || is_narrow_float(in_[3])) return kUndefined;
    const unsigned width = frame_.width_of(in_[3]);
    if (form != nullptr) return builder_.emit_with(form->op, width, form->detail, operand(3), operand(4));
    switch (opcode) {
      case spv::OpConvertPtrToU:
      case spv::OpUConvert: return builder_.emit(Op::zero_extend, std::min(width, result_width()), operand(3));
      case spv::OpSConvert: return emit(Op::zero_extend, extended(3));
      case spv::OpSNegate: return emit(Op::subtract, builder_.constant(0), operand(3));
      case spv::OpNot:
      case spv::OpLogicalNot: return emit(Op::bit_xor, operand(3), builder_.constant(~0ULL));
      case spv::OpFNegate: return emit(Op::bit_xor, operand(3), builder_.constant(1ULL << (width - 1)));
      case spv::OpBitCount: return builder_.emit(Op::count_ones, width, operand(3));
      case spv::OpConvertSToF: return builder_.emit_with(Op::float_from_int, result_width(), 1, extended(3));
      case spv::OpConvertUToF: return emit(Op::float_from_int, operand(3));
      case spv::OpConvertFToS:
      case spv::OpConvertFToU: return emit(Op::zero_extend, builder_.emit(Op::float_to_int, width, operand(3)));
      case spv::OpFConvert: return emit(Op::float_resize, operand(3));
      default: return kUndefined;
    }
  }

  SpirvFrame& frame_;
  Builder& builder_;
  const SpirvInstruction& in_;
  const std::vector<SpirvType::Scalar>& scalars_;
  std::size_t component_ = 0;
};

}  // namespace

void lower_spirv_arithmetic(SpirvFrame& frame, const SpirvInstruction& instruction) {
  SpirvArithmetic(frame, instruction).lower();
}

}  // namespace whyhang::barrier
