// Global ranks and ranks within a communicator are different things, so they are different types.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "analyzer/model/invariant.h"

namespace whyhang {

enum class GlobalRank : std::int32_t {};
enum class MemberRank : std::int32_t {};

// Stands in a list for a member of which only the place is known.
inline constexpr GlobalRank kUnknownRank{-1};

using Ranks = std::set<GlobalRank>;

// "0-2, 5"
std::string ranges_of(const Ranks& ranks);
// "rank 1", "ranks 0-2, 5", "128 ranks (0, 8, 16, ...)"
std::string name_ranks(const Ranks& ranks);

}  // namespace whyhang
