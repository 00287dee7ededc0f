// Collectives pair by their order on a communicator.
#pragma once

#include <optional>

#include "analyzer/match/root.h"

namespace whyhang {

// The earliest position at which the members' calls differ, whether or not they completed.
std::optional<Root> find_first_mismatch(const Communicator& communicator);

bool calls_agree(const Call& left, const Call& right);

}  // namespace whyhang
