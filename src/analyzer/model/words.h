// The words that findings and reports share.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "analyzer/model/ranks.h"

namespace whyhang {

// The label of the line at which a host stands while its GPU is at an earlier call.
inline constexpr std::string_view kHostWaitLabel = "the host waits here for the GPU";

// "1 parameter", "2 parameters"
std::string count_of(std::size_t count, std::string_view noun);

// "a, b, c, d and 3 more"
std::string list_some(const std::vector<std::string>& items);

// The verb that agrees with these ranks.
std::string_view agree(const Ranks& ranks, std::string_view singular, std::string_view plural);

}  // namespace whyhang
