// Lifts a kernel's machine code, for sm_80 to sm_121, into the form that PTX is lowered to.
#pragma once

#include <functional>

#include "analyzer/barrier/sass/cubin.h"
#include "analyzer/barrier/sass/disassembly.h"

namespace whyhang::barrier {

using LinesOf = std::function<std::vector<SassLine>(const CubinCode& code)>;

// Throws Malformed or Unsupported.
Kernel lift_kernel(const Cubin& cubin, const CubinSymbol& kernel, const LinesOf& lines_of);

}  // namespace whyhang::barrier
