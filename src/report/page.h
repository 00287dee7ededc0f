// Lines and tables for a terminal. All text passes through printable(), so the only escape codes are the palette's.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "report/palette.h"

namespace whyhang {

using Row = std::vector<std::string>;

// With "..." in place of the rest, and never cut within a character.
std::string clip(const std::string& text, std::size_t most_bytes);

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
