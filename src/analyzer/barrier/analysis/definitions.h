// Where each register of a kernel in SSA form gets its value.
#pragma once

#include "analyzer/barrier/ir/ir.h"

namespace whyhang::barrier {

struct Definition {
  BlockId block = 0;
  const Instruction* instruction = nullptr;
  const Phi* phi = nullptr;
};

inline std::vector<Definition> find_definitions(const Kernel& kernel) {
  std::vector<Definition> definitions(kernel.registers.size());
  for (BlockId id = 0; id < kernel.blocks.size(); ++id) {
    for (const Phi& phi : kernel.blocks[id].phis) definitions[phi.result] = {id, nullptr, &phi};
    for (const Instruction& instruction : kernel.blocks[id].code) definitions[instruction.result] = {id, &instruction};
  }
  definitions[kUndefined] = {};
  return definitions;
}

}  // namespace whyhang::barrier
