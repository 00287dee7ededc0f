// PyTorch's adapter: python/_whyhang_adapter.py.
#pragma once

#include "interpose/python/adapter.h"
#include "trace/writer.h"

namespace whyhang::interpose::torch {

extern constinit Adapter adapter;

// A hook must not wait for the GIL, so a new entry gets its name when the main thread next runs Python.
trace::Ref find_module(trace::Writer& writer, const void* object);

}  // namespace whyhang::interpose::torch
