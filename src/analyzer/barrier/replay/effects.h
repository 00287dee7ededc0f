// What a fault does on each target.
#pragma once

#include "analyzer/barrier/ir/request.h"
#include "analyzer/barrier/replay/fault.h"
#include "analyzer/model/finding.h"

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
