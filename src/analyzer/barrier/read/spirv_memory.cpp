// Lowers SPIR-V variables, address arithmetic, loads, stores and atomics.
#include "analyzer/barrier/read/spirv_frame.h"

namespace whyhang::barrier {
namespace {

void lower_access_chain(SpirvFrame& frame, const SpirvInstruction& instruction, bool indexes_pointer) {
  Builder& builder = frame.builder;
  Reg address = frame.value(instruction[3]);
  const SpirvType* type = &frame.module.type(frame.module.type_of(instruction[3]).element);
  for (std::size_t index = 4; index < instruction.size(); ++index) {
    const SpirvId subscript = instruction[index];
    if (index > 4 || !indexes_pointer) {
      if (type->element == 0) {
        const std::uint64_t member = frame.module.constant(subscript).value_or(type->members.size());
        if (member >= type->members.size()) throw Malformed("a SPIR-V access chain names a member that does not exist");
        address = builder.offset(address, type->members[member].offset);
        type = &frame.module.type(type->members[member].type);
        continue;
      }
      type = &frame.module.type(type->element);
    }
    const Reg count = builder.emit(Op::sign_extend, frame.width_of(subscript), frame.value(subscript));
    address = builder.emit(Op::add, 64, address, builder.emit(Op::multiply, 64, count, builder.constant(type->bytes)));
  }
  frame.define(instruction[2], {address});
}

void lower_spirv_load(SpirvFrame& frame, const SpirvInstruction& instruction) {
  Regs regs;
  for (const SpirvType::Scalar& scalar : frame.scalars_of(instruction[1])) {
    const Reg address = frame.builder.offset(frame.value(instruction[3]), scalar.offset);
    regs.push_back(frame.builder.load(address, stored_width(scalar.width), scalar.kind == Field::Kind::real));
  }
  frame.define(instruction[2], regs);
}

void lower_spirv_variable(SpirvFrame& frame, const SpirvInstruction& instruction) {
  const SpirvType& type = frame.module.type(frame.module.type(instruction[1]).element);
  const Reg address = frame.builder.new_object(Space::local, type.bytes);
  frame.define(instruction[2], {address});
  if (instruction.size() > 4 && !type.is_too_large) frame.store(address, instruction[4]);
}

bool lower_spirv_atomic(SpirvFrame& frame, const SpirvInstruction& instruction) {
  const auto apply = [&](Op combine, Reg value, Reg expected = kUndefined) {
    const unsigned width = stored_width(frame.width_of(instruction[2]));
    frame.define(instruction[2], {frame.builder.atomic(combine, width, frame.value(instruction[3]), value, expected)});
    return true;
  };
  const auto with_operand = [&](Op combine) { return apply(combine, frame.value(instruction[6])); };
  switch (instruction.opcode()) {
    case spv::OpAtomicIIncrement: return apply(Op::add, frame.builder.constant(1));
    case spv::OpAtomicIDecrement: return apply(Op::subtract, frame.builder.constant(1));
    case spv::OpAtomicCompareExchange:
    case spv::OpAtomicCompareExchangeWeak:
      return apply(Op::select, frame.value(instruction[7]), frame.value(instruction[8]));
    case spv::OpAtomicExchange: return with_operand(Op::copy);
    case spv::OpAtomicIAdd: return with_operand(Op::add);
    case spv::OpAtomicISub: return with_operand(Op::subtract);
    case spv::OpAtomicSMin: return with_operand(Op::min_signed);
    case spv::OpAtomicUMin: return with_operand(Op::min_unsigned);
    case spv::OpAtomicSMax: return with_operand(Op::max_signed);
    case spv::OpAtomicUMax: return with_operand(Op::max_unsigned);
    case spv::OpAtomicAnd: return with_operand(Op::bit_and);
    case spv::OpAtomicOr: return with_operand(Op::bit_or);
    case spv::OpAtomicXor: return with_operand(Op::bit_xor);
    case spv::OpAtomicFAddEXT:
    case spv::OpAtomicFMinEXT:
    case spv::OpAtomicFMaxEXT: return with_operand(Op::opaque);
    default: return false;
  }
}

}  // namespace

bool lower_spirv_memory_access(SpirvFrame& frame, const SpirvInstruction& instruction) {
  const auto copy = [&](Reg bytes) {
    frame.builder.emit(Op::copy_memory, 64, frame.value(instruction[1]), frame.value(instruction[2]), bytes);
  };
  switch (instruction.opcode()) {
    case spv::OpVariable: lower_spirv_variable(frame, instruction); break;
    case spv::OpAccessChain:
    case spv::OpInBoundsAccessChain: lower_access_chain(frame, instruction, false); break;
    case spv::OpPtrAccessChain:
    case spv::OpInBoundsPtrAccessChain: lower_access_chain(frame, instruction, true); break;
    case spv::OpLoad:
    case spv::OpAtomicLoad: lower_spirv_load(frame, instruction); break;
    case spv::OpStore: frame.store(frame.value(instruction[1]), instruction[2]); break;
    case spv::OpAtomicStore: frame.store(frame.value(instruction[1]), instruction[4]); break;
    case spv::OpCopyMemorySized: copy(frame.value(instruction[3])); break;
    case spv::OpCopyMemory:
      copy(frame.builder.constant(frame.module.type(frame.module.type_of(instruction[1]).element).bytes));
      break;
    default: return lower_spirv_atomic(frame, instruction);
  }
  return true;
}

}  // namespace whyhang::barrier
