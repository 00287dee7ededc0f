#pragma once

namespace whyhang::interpose::torch {

// Notes in the trace what this version of PyTorch does not let us see.
void record_missing_torch_hooks();

}  // namespace whyhang::interpose::torch
