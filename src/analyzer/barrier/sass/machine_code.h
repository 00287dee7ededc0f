#pragma once

#include "analyzer/barrier/read/program.h"
#include "analyzer/barrier/sass/disassembly.h"

namespace whyhang::barrier {

// Takes a cubin. Throws Malformed.
std::unique_ptr<Program> read_machine_code(std::string bytes, std::shared_ptr<Disassembly> disassembly);

}  // namespace whyhang::barrier
