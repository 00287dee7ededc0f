#include "core/switches.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>

namespace emulator {

std::string_view Switch::text() const {
  const char* value = std::getenv(variable_);
  return value ? value : "";
}

std::string_view Switch::choice(std::initializer_list<std::string_view> allowed) const {
  const std::string_view value = text();
  if (!value.empty() && std::ranges::find(allowed, value) == allowed.end()) reject();
  return value;
}

std::optional<uint64_t> Switch::number() const {
  const std::string_view value = text();
  if (value.empty()) return std::nullopt;
  uint64_t parsed = 0;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), parsed);
  if (error != std::errc() || end != value.end()) reject();
  return parsed;
}

void Switch::reject() const {
  std::fprintf(stderr, "emulator: %s cannot be \"%s\"; see docs/emulator.md\n", variable_, std::getenv(variable_));
  std::_Exit(2);
}

}  // namespace emulator
