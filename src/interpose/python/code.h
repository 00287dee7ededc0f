// The control flow of Python's code objects, read from their instructions without the GIL. Names and constants are not
// read.
#pragma once

#include <array>
#include <cstdint>

#include "inspect/python_code.h"
#include "interpose/python/frames.h"
#include "trace/entries.h"
#include "trace/writer.h"

namespace whyhang::interpose {

bool knows_opcodes();
void set_opcodes(const Opcodes& opcodes);

// None before the opcodes are known, and for code whose instructions a debugger or a coverage tool has replaced.
trace::Ref jumps_of(trace::Writer& writer, const PythonLine& place);

std::uint32_t start_of_instruction(const PythonLine& place);

bool is_raise_statement(const PythonLine& place);
// Whether a frame of this thread that is not PyTorch's may be inside a `try` or `with` block.
bool may_catch_exceptions(trace::Writer& writer);

}  // namespace whyhang::interpose
