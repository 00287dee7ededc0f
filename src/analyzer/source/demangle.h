#pragma once

#include <string>

namespace whyhang {

// The C++ name of a function or a kernel. Any other symbol stays as it is.
std::string demangle(const std::string& symbol);

}  // namespace whyhang
