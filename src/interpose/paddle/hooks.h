// What Paddle's hooks share.
#pragma once

#include <string_view>

#include "interpose/python/adapter.h"

namespace whyhang::interpose::paddle {

inline constexpr std::string_view kLibrary = "paddle";

// python/_whyhang_paddle.py
extern constinit Adapter adapter;

// Whether Paddle has all the hooks whose features begin so. A partial record would mislead. The report says what is
// lost.
bool has_all_hooks(std::string_view of_family);

}  // namespace whyhang::interpose::paddle
