// The words that findings and reports share.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "analyzer/model/ranks.h"

namespace whyhang {

// "1 parameter", "2 parameters"
std::string count_of(std::size_t count, std::string_view noun);

// "a, b, c, d and 3 more"
std::string list_some(const std::vector<std::string>& items);

// "2026-03-12T09:41:07Z"
std::string spell_time(double seconds_since_1970);

// The verb that agrees with these ranks.
std::string_view agree(const Ranks& ranks, std::string_view singular, std::string_view plural);

}  // namespace whyhang
