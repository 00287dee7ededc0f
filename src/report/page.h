// Lines and tables for a terminal. All text passes through printable(), so the only escape codes are the palette's.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/model/finding.h"
#include "trace/printable.h"
#include "trace/settings.h"

namespace whyhang {

using trace::printable;
using trace::well_formed;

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

using Row = std::vector<std::string>;

// With "..." in place of the rest, and never cut within a character.
std::string clip(const std::string& text, std::size_t max_bytes);

std::vector<std::size_t> column_widths(const std::vector<Row>& rows);

class Page {
 public:
  explicit Page(Palette palette = {}) : palette_(palette) {}

  void line(std::string_view text) { line(Ink::plain, "", text); }
  void line(Ink ink, std::string_view lead, std::string_view rest);
  // Breaks the text between words. Lines after the first are indented as far as the lead reaches.
  void paragraph(std::string_view lead, std::string_view text);
  // The same for "  label: text", or "  text" with no label. Lines after the first are indented further.
  void sentence(Ink ink, std::string_view label, std::string_view text, std::size_t width);

  // `inks` are for the first cell of each row.
  void table(const std::vector<Row>& rows, const std::vector<Ink>& inks = {});
  // Longer lines are clipped from now on.
  void limit_width(std::size_t width) { width_ = width; }

  std::size_t lines() const { return lines_; }
  std::string take() { return std::move(text_); }

 private:
  Palette palette_;
  std::size_t width_ = std::string::npos;
  std::string text_;
  std::size_t lines_ = 0;
};

}  // namespace whyhang
