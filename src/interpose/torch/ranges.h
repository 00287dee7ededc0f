// The ranges that PyTorch's Python code marks with record_function, whether or not a profiler runs.
#pragma once

#include <string_view>

#include "interpose/torch/abi.h"

namespace whyhang::interpose::torch {

void note_range(std::string_view name);

template <typename Text>
Returned<1> enter_range(Returned<1> (*real)(const Text*, const void*), const Text* name, const void* arguments) {
  note_range(name->view());
  return real(name, arguments);
}

}  // namespace whyhang::interpose::torch
