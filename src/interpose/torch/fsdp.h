// Which module FSDP makes a call for. PyTorch's frames show the object, and only Python knows its name.
#pragma once

#include "trace/writer.h"

namespace whyhang::interpose::torch {

// A hook must not wait for the GIL, so a new entry gets its name when the main thread next runs Python.
trace::Ref find_sharded_module(trace::Writer& writer, const void* object);

}  // namespace whyhang::interpose::torch
