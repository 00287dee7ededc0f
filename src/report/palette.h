#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

#include "analyzer/model/finding.h"
#include "trace/settings.h"

namespace whyhang {

enum class Ink : std::uint8_t { plain = 0, bold = 1, red = 31, green = 32, yellow = 33, cyan = 36 };

inline Ink ink_for(Severity severity) {
  return severity == Severity::error ? Ink::red : severity == Severity::warning ? Ink::yellow : Ink::cyan;
}

inline bool is_capable_terminal(std::FILE* stream) {
  return isatty(fileno(stream)) != 0 && trace::Setting{"TERM", ""}.read() != "dumb";
}

// Has no colours unless it is made for a terminal.
class Palette {
 public:
  Palette() = default;
  explicit Palette(std::FILE* stream)
      : has_colours_(is_capable_terminal(stream) && trace::kNoColourSetting.read().empty()) {}

  std::string paint(Ink ink, std::string_view text) const {
    if (!has_colours_ || ink == Ink::plain || text.empty()) return std::string(text);
    return "\x1b[1;" + std::to_string(static_cast<int>(ink)) + "m" + std::string(text) + "\x1b[0m";
  }

 private:
  bool has_colours_ = false;
};

}  // namespace whyhang
