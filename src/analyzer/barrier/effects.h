// What a fault does on each target.
#pragma once

#include "analyzer/barrier/check.h"
#include "analyzer/barrier/replay/fault.h"

namespace whyhang::barrier {

struct Effect {
  Severity severity{};
  bool hangs = false;
  std::string explanation;
};

Effect effect_of(const Kernel& kernel, const Fault& fault, Target target);

Target default_target_of(Language language);
std::uint32_t default_subgroup_size_of(Target target);

}  // namespace whyhang::barrier
