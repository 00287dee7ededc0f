// The switches that only NVIDIA's own NCCL has.

#pragma once

#include "core/switches.h"

namespace emulator::switches {

inline constexpr Switch kSendsVanish{"WHYHANG_EMULATOR_SENDS_VANISH"};
inline constexpr Switch kNcclKernelsStarve{"WHYHANG_EMULATOR_NCCL_KERNELS_STARVE"};

}  // namespace emulator::switches
