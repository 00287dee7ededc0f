#pragma once

#include <array>
#include <climits>
#include <string_view>

namespace whyhang::interpose {

using Path = std::array<char, PATH_MAX>;

// Joins the two. A relative path means what it meant at the first call, which is at the start of the process, even if
// the job has moved since. The result is empty if it does not fit.
void make_absolute(Path& path, std::string_view first, std::string_view second = {});

}  // namespace whyhang::interpose
