#pragma once

#include <cstdint>

namespace whyhang::interpose::torch {

// Hooks that only make sense together. With one of them missing, the others would show calls that never end or
// gradients that never come, so none of them records.
enum class Family : std::uint8_t { gloo_collectives, gloo_transfers, ddp };

// If not, the trace gets a notice.
bool can_record(Family family);

// Notes in the trace, once, what this version of PyTorch does not let us see.
void record_missing_torch_hooks();

}  // namespace whyhang::interpose::torch
