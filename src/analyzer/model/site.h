#pragma once

#include <cstdint>
#include <string_view>

namespace whyhang {

inline std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// A frame of the user's code. A Job holds each once, so pointers compare across ranks. Null is "unknown".
struct Site {
  std::string_view file;
  std::string_view function;
  std::uint32_t line = 0;
  const Site* caller = nullptr;

  auto operator<=>(const Site&) const = default;
};

}  // namespace whyhang
