// Collectives pair by their order on a communicator.
#pragma once

#include <optional>
#include <vector>

#include "analyzer/match/root.h"

namespace whyhang {

// The earliest position at which the members' calls differ, whether or not they completed.
std::optional<Root> find_first_mismatch(const Communicator& communicator);

// Those of all communicators, without the ones that follow from another.
std::vector<Root> find_mismatches(const Job& job);

bool calls_agree(const Call& left, const Call& right);

}  // namespace whyhang
