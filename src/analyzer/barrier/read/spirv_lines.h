#pragma once

#include "analyzer/barrier/ir/builder.h"
#include "analyzer/barrier/read/spirv_module.h"

namespace whyhang::barrier {

// Follows the source position through a function: OpLine, and the debug instruction sets with their inlining.
class SpirvLines {
 public:
  SpirvLines(const SpirvModule& module, PlaceId caller) : module_(module), caller_(caller) {}

  // Returns whether the instruction is debug information.
  bool follow(const SpirvInstruction& instruction);
  PlaceId here(Builder& builder) const;

 private:
  std::string_view file_of(SpirvId id) const;

  const SpirvModule& module_;
  PlaceId caller_;
  SpirvId source_ = 0;
  std::uint32_t line_ = 0;
  SpirvId inlined_at_ = 0;
  SpirvId scope_inlined_at_ = 0;  // takes effect with the next line that is not zero
};

// The name of a function's parameter in the source. Empty if the module does not have it.
std::string_view name_of_parameter(const SpirvModule& module, SpirvId function, SpirvId parameter);

}  // namespace whyhang::barrier
