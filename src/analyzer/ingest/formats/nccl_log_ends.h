// NCCL's log marks no end. So the log of a rank that stopped making calls looks like one that was cut short.
#pragma once

#include <span>
#include <vector>

#include "analyzer/ingest/formats/nccl_log.h"

namespace whyhang {

// For each device of one run, whether it is behind its peers in a way that a lost end would explain.
std::vector<bool> find_logs_cut_short(std::span<const LoggedDevice> devices, std::int32_t world_size);

}  // namespace whyhang
