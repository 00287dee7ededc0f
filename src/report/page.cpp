#include "report/page.h"

#include <fmt/format.h>

#include <algorithm>

namespace whyhang {
namespace {

// Takes as many words as fit, and at least one.
std::string take_words(std::string_view& text, std::size_t room) {
  std::size_t end = text.size() <= room ? text.size() : text.rfind(' ', room);
  if (end == std::string_view::npos) end = std::min(text.find(' '), text.size());
  std::string words(text.substr(0, end));
  text.remove_prefix(std::min(end + 1, text.size()));
  return words;
}

}  // namespace

std::vector<std::size_t> column_widths(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(rows.empty() ? 0 : rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  return widths;
}

std::string clip(const std::string& text, std::size_t max_bytes) {
  if (text.size() <= max_bytes) return text;
  std::size_t end = std::max<std::size_t>(max_bytes, 3) - 3;
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xc0U) == 0x80) --end;
  return text.substr(0, end) + "...";
}

void Page::line(Ink ink, std::string_view lead, std::string_view rest) {
  const std::string painted = printable(lead);
  std::string text = painted + printable(rest);
  text = clip(text.erase(text.find_last_not_of(' ') + 1), width_);
  const std::size_t split = std::min(painted.size(), text.size());
  text_ += palette_.paint(ink, text.substr(0, split)) + text.substr(split) + "\n";
  ++lines_;
}

void Page::paragraph(std::string_view lead, std::string_view text) {
  constexpr std::size_t kWidth = 80;
  for (std::string margin(lead); !text.empty(); margin.assign(lead.size(), ' '))
    line(margin + take_words(text, kWidth - lead.size()));
}

void Page::sentence(Ink ink, std::string_view label, std::string_view text, std::size_t width) {
  const std::string lead = fmt::format("  {}", label);
  const std::string colon = label.empty() ? "" : ": ";
  line(ink, lead, colon + take_words(text, width - lead.size() - colon.size()));
  const std::string margin(lead.size() + 2, ' ');
  while (!text.empty()) line(margin + take_words(text, width - margin.size()));
}

void Page::table(const std::vector<Row>& rows, const std::vector<Ink>& inks) {
  const std::vector<std::size_t> widths = column_widths(rows);
  for (std::size_t index = 0; index < rows.size(); ++index) {
    std::string first;
    std::string rest;
    for (std::size_t column = 0; column < rows[index].size(); ++column) {
      if (widths[column] > 0)
        (column == 0 ? first : rest) += fmt::format("  {:{}}", rows[index][column], widths[column]);
    }
    line(index < inks.size() ? inks[index] : Ink::plain, first, rest);
  }
}

}  // namespace whyhang
