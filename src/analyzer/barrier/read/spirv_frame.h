// The values of one inlined SPIR-V function. Each is a list of registers, one for each scalar in its type, and each
// of those holds zeros above its width.
#pragma once

#include <algorithm>
#include <bit>

#include "analyzer/barrier/ir/builder.h"
#include "analyzer/barrier/read/spirv_module.h"

namespace whyhang::barrier {

using Regs = std::vector<Reg>;

inline unsigned stored_width(unsigned width) { return std::bit_ceil(std::max(8U, width)); }

// What the inlined functions of one kernel share. The entry block is kept for setting up global values.
struct SpirvKernelState {
  const SpirvModule& module;
  Builder builder{Language::spirv};
  std::unordered_map<SpirvId, Regs> globals;
  std::vector<SpirvId> call_stack;
  std::size_t open_globals = 0;
  std::size_t instructions_read = 0;
};

class SpirvFrame {
 public:
  explicit SpirvFrame(SpirvKernelState& state) : module(state.module), builder(state.builder), state_(state) {}

  const Regs& values(SpirvId id);
  // A scalar stands for every component of a vector.
  Reg value(SpirvId id, std::size_t component = 0);
  unsigned width_of(SpirvId id) const;
  const std::vector<SpirvType::Scalar>& scalars_of(SpirvId type) const;
  void define(SpirvId id, const Regs& regs);
  // Defines the instruction's result as some function of these.
  void define_opaque(const SpirvInstruction& instruction, const Regs& inputs);
  void store(Reg address, SpirvId value);

  const SpirvModule& module;
  Builder& builder;

 private:
  Regs lower_global(SpirvId id);
  Reg lower_built_in(std::uint32_t built_in, const SpirvType& type);

  SpirvKernelState& state_;
  std::unordered_map<SpirvId, Regs> locals_;
};

// Returns whether the instruction is a barrier or a group operation.
bool is_spirv_sync(const SpirvInstruction& instruction);
void lower_spirv_sync(SpirvFrame& frame, const SpirvInstruction& instruction, PlaceId place);
// Returns whether the instruction is about memory.
bool lower_spirv_memory_access(SpirvFrame& frame, const SpirvInstruction& instruction);
// Takes any instruction with a result. That of one which it does not know is opaque.
void lower_spirv_arithmetic(SpirvFrame& frame, const SpirvInstruction& instruction);

}  // namespace whyhang::barrier
