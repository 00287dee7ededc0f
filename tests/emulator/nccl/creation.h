// What all the ways to make a communicator share.

#pragma once

#include <nccl.h>

#include <optional>

#include "core/switches.h"

namespace emulator::nccl {

// Empty if the configuration was not initialised. Nothing else in it matters here.
inline std::optional<bool> blocking_of(const ncclConfig_t* config, bool without_config = true) {
  static constexpr ncclConfig_t kInitial = NCCL_CONFIG_INITIALIZER;
  if (config && config->magic != kInitial.magic) return std::nullopt;
  if (const auto forced = switches::kNcclCommBlocking.number(); forced && *forced <= 1) return *forced == 1;
  return config ? config->blocking != 0 : without_config;
}

// NCCL's InitAll, Split, Shrink and Grow report success while their work is still in progress.
inline ncclResult_t hide_progress(ncclResult_t result) { return result == ncclInProgress ? ncclSuccess : result; }

}  // namespace emulator::nccl
