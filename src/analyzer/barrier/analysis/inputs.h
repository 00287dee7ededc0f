// Which of a kernel's arguments decide its barriers, and of what kind each is.
#pragma once

#include "analyzer/barrier/analysis/aliases.h"
#include "analyzer/barrier/analysis/definitions.h"

namespace whyhang::barrier {

// A scalar among the arguments that the slice reads.
struct Input {
  std::size_t parameter = 0;
  Field field;
};

std::vector<Input> find_inputs(const Kernel& kernel, const Aliases& aliases, const std::vector<bool>& is_needed,
                               const std::vector<Definition>& definitions);

}  // namespace whyhang::barrier
