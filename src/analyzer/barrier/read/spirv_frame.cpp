#include "analyzer/barrier/read/spirv_frame.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kDeepestConstant = 64;

Reg linear_index(Builder& builder, const auto& index, const auto& size) {
  Reg linear = index(2U);
  for (const unsigned axis : {1U, 0U}) {
    const Reg scaled = builder.emit(Op::multiply, 64, linear, size(axis));
    linear = builder.emit(Op::add, 64, scaled, index(axis));
  }
  return linear;
}

Reg built_in_value(Builder& builder, std::uint32_t built_in, unsigned axis) {
  const auto along = [&](std::uint32_t other) {
    return [&builder, other](unsigned at) { return built_in_value(builder, other, at); };
  };
  const auto emit = [&](Op op, Reg a, Reg b) { return builder.emit(op, 64, a, b); };
  const auto block_size = along(spv::BuiltInWorkgroupSize);
  const auto threads = [&] {
    return emit(Op::multiply, emit(Op::multiply, block_size(0), block_size(1)), block_size(2));
  };
  switch (built_in) {
    case spv::BuiltInLocalInvocationId: return builder.special(Special::thread_id, axis);
    case spv::BuiltInWorkgroupSize:
    case spv::BuiltInEnqueuedWorkgroupSize: return builder.special(Special::block_size, axis);
    case spv::BuiltInWorkgroupId: return builder.special(Special::block_id, axis);
    case spv::BuiltInNumWorkgroups: return builder.special(Special::grid_size, axis);
    case spv::BuiltInGlobalOffset: return builder.constant(0);
    case spv::BuiltInGlobalSize: return emit(Op::multiply, builder.special(Special::grid_size, axis), block_size(axis));
    case spv::BuiltInGlobalInvocationId:
      return emit(Op::add, emit(Op::multiply, builder.special(Special::block_id, axis), block_size(axis)),
                  builder.special(Special::thread_id, axis));
    case spv::BuiltInLocalInvocationIndex:
      return linear_index(builder, along(spv::BuiltInLocalInvocationId), block_size);
    case spv::BuiltInGlobalLinearId:
      return linear_index(builder, along(spv::BuiltInGlobalInvocationId), along(spv::BuiltInGlobalSize));
    case spv::BuiltInSubgroupLocalInvocationId: return builder.special(Special::lane_id);
    case spv::BuiltInSubgroupId: return builder.special(Special::warp_id);
    case spv::BuiltInSubgroupMaxSize: return builder.special(Special::warp_size);
    case spv::BuiltInSubgroupSize: {
      const Reg size = builder.special(Special::warp_size);
      const Reg before = emit(Op::multiply, builder.special(Special::warp_id), size);
      return emit(Op::min_unsigned, size, emit(Op::subtract, threads(), before));
    }
    case spv::BuiltInNumSubgroups:
    case spv::BuiltInNumEnqueuedSubgroups: {
      const Reg last = emit(Op::subtract, threads(), builder.constant(1));
      return emit(Op::add, emit(Op::divide_unsigned, last, builder.special(Special::warp_size)), builder.constant(1));
    }
    case spv::BuiltInWorkDim: return builder.opaque({});
    default: return builder.special(Special::unknown_of_thread);
  }
}

}  // namespace

const std::vector<SpirvType::Scalar>& SpirvFrame::scalars_of(SpirvId type) const {
  const SpirvType& layout = module.type(type);
  if (layout.is_too_large) throw Unsupported("it holds a very large array as one value");
  return layout.scalars;
}

unsigned SpirvFrame::width_of(SpirvId id) const {
  const auto& scalars = module.type_of(id).scalars;
  return scalars.empty() ? 64 : scalars.front().width;
}

const Regs& SpirvFrame::values(SpirvId id) {
  const bool is_global = module.is_global(id);
  auto& known = is_global ? state_.globals : locals_;
  if (const auto found = known.find(id); found != known.end()) return found->second;
  Regs regs;
  if (is_global) {
    if (++state_.open_globals > kDeepestConstant) throw Malformed("a SPIR-V constant contains itself");
    const BlockId current = builder.current_block();
    builder.enter(0);
    regs = lower_global(id);
    builder.enter(current);
    --state_.open_globals;
  }
  // A local may be used in a phi before it is defined.
  const std::size_t count = scalars_of(module.definition_of(id)[1]).size();
  while (regs.size() < count) regs.push_back(builder.new_registers());
  regs.resize(count);
  return known[id] = std::move(regs);
}

Reg SpirvFrame::value(SpirvId id, std::size_t component) {
  const Regs& regs = values(id);
  return regs.empty() ? kUndefined : regs[std::min(component, regs.size() - 1)];
}

void SpirvFrame::define(SpirvId id, const Regs& regs) {
  if (module.is_global(id)) {
    locals_[id] = regs;
    return;
  }
  const Regs& targets = values(id);
  for (std::size_t index = 0; index < std::min(targets.size(), regs.size()); ++index)
    builder.assign(targets[index], regs[index]);
}

void SpirvFrame::define_opaque(const SpirvInstruction& instruction, const Regs& inputs) {
  define(instruction[2], Regs(scalars_of(instruction[1]).size(), builder.opaque(inputs)));
}

void SpirvFrame::store(Reg address, SpirvId value) {
  const auto& scalars = scalars_of(module.definition_of(value)[1]);
  for (std::size_t index = 0; index < scalars.size(); ++index) {
    builder.store(builder.offset(address, scalars[index].offset), this->value(value, index),
                  stored_width(scalars[index].width));
  }
}

// A built-in is read through casts and byte offsets, so it is given memory. prepare() takes that away again.
Reg SpirvFrame::lower_built_in(std::uint32_t built_in, const SpirvType& type) {
  const Reg address = builder.new_object(Space::local, type.bytes);
  for (unsigned axis = 0; axis < std::min<std::size_t>(type.scalars.size(), 3); ++axis) {
    const SpirvType::Scalar& scalar = type.scalars[axis];
    builder.store(builder.offset(address, scalar.offset), built_in_value(builder, built_in, axis),
                  stored_width(scalar.width));
  }
  return address;
}

Regs SpirvFrame::lower_global(SpirvId id) {
  const SpirvInstruction definition = module.definition_of(id);
  const std::size_t count = scalars_of(definition[1]).size();
  Regs regs;
  if (const auto constant = module.constant(id)) {
    regs.assign(count, builder.constant(*constant));
  } else if (definition.opcode() == spv::OpVariable) {
    const SpirvType& type = module.type(module.type(definition[1]).element);
    const auto built_in = module.decorations_of(id).built_in;
    const Space space = definition[3] == spv::StorageClassWorkgroup ? Space::shared : Space::global;
    regs = {built_in ? lower_built_in(*built_in, type) : builder.new_object(space, type.bytes)};
    const bool is_fixed = definition[3] == spv::StorageClassUniformConstant || module.decorations_of(id).is_constant;
    if (is_fixed && definition.size() > 4 && !type.is_too_large) store(regs[0], definition[4]);
  } else if (definition.opcode() == spv::OpConstantComposite || definition.opcode() == spv::OpSpecConstantComposite) {
    for (std::size_t index = 3; index < definition.size() && regs.size() < count; ++index) {
      const Regs& part = values(definition[index]);
      regs.insert(regs.end(), part.begin(), part.end());
    }
  } else if (definition.opcode() == spv::OpSpecConstantOp) {
    std::vector<std::uint32_t> words{definition[3], definition[1], id};
    words.insert(words.end(), definition.words.begin() + 4, definition.words.end());
    const SpirvInstruction operation{words};
    if (!lower_spirv_memory_access(*this, operation)) lower_spirv_arithmetic(*this, operation);
    regs = locals_[id];
  } else {
    regs.assign(count, builder.opaque({}));  // the program may set a specialisation constant
  }
  return regs;
}

}  // namespace whyhang::barrier
