// Calls into python/_whyhang_adapter.py, which reads what only Python knows: names, outputs and the autograd graph.
// This takes the GIL, so it is for hooks that run at most once a step and hold none of PyTorch's locks.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "trace/writer.h"

namespace whyhang::interpose::torch {

// A copy of a Python int, str, or sequence of these. None is the empty value.
struct Value {
  std::int64_t number = 0;
  std::string text;
  std::vector<Value> items;

  const Value& operator[](std::size_t index) const;  // the empty value past the end
  std::vector<std::uint32_t> numbers() const;
};

#define WHYHANG_ADAPTER_FUNCTIONS(X) \
  X(describe_opcodes)                \
  X(describe_rendezvous)             \
  X(describe_group)                  \
  X(describe_source)                 \
  X(describe_parameters)             \
  X(adopt_model)                     \
  X(after_forward)                   \
  X(after_backward)                  \
  X(count_updates)                   \
  X(is_in_fused_step)                \
  X(name_modules)                    \
  X(patch_frameworks)                \
  X(find_entering_wrapper) X(find_wrapper_in_backward) X(describe_wrapper) X(list_leaves) X(skips_reduction)
#define WHYHANG_ADAPTER_ENUMERATOR(name) name,
enum class AdapterFunction : std::uint8_t { WHYHANG_ADAPTER_FUNCTIONS(WHYHANG_ADAPTER_ENUMERATOR) };

// The empty value when the thread runs no Python or the adapter fails.
Value call_adapter(AdapterFunction function, std::initializer_list<std::int64_t> arguments = {});

// Asks this Python what its instructions do, once, so that call sites get their code's control flow.
void learn_opcodes();

// A hook must not wait for the GIL, so a new entry gets its name when the main thread next runs Python.
trace::Ref find_module(trace::Writer& writer, const void* object);

// From within DDP's constructor. It takes the GIL.
void record_model_source(trace::Writer& writer, trace::Ref model);

}  // namespace whyhang::interpose::torch
