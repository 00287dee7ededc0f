// Names, paths and source lines come from the job. They must not be able to steer a terminal, reorder or forge a line,
// or give orders to the CI service that reads the log.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <string>
#include <string_view>

namespace whyhang::trace {

struct CodePoint {
  char32_t value;
  std::size_t bytes;
};
inline constexpr char32_t kReplacementCharacter = 0xfffd;

// What is not UTF-8, or not allowed in XML, gives the replacement character.
inline CodePoint first_code_point(std::string_view text) {
  constexpr std::array<char32_t, 5> kSmallestOfLength{0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<unsigned char>(text.front());
  const std::size_t length = std::countl_one(lead);
  if (length == 0) return {lead, 1};
  if (length == 1 || length >= kSmallestOfLength.size()) return {kReplacementCharacter, 1};
  char32_t value = lead & (0x7fU >> length);
  for (std::size_t index = 1; index < length; ++index) {
    const unsigned byte = index < text.size() ? static_cast<unsigned char>(text[index]) : 0;
    if ((byte & 0xc0U) != 0x80) return {kReplacementCharacter, index};
    value = (value << 6U) | (byte & 0x3fU);
  }
  const bool is_valid = value >= kSmallestOfLength[length] && value <= 0x10ffff && (value < 0xd800 || value > 0xdfff) &&
                        value != 0xfffe && value != 0xffff;
  return {is_valid ? value : kReplacementCharacter, length};
}

// Controls, separators of lines, and what changes the direction of text.
inline bool steers(char32_t point) {
  return point < ' ' || (point >= 0x7f && point <= 0x9f) || point == 0x61c || point == 0x200e || point == 0x200f ||
         (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
}

// One line of valid UTF-8 in which nothing steers.
inline std::string well_formed(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto [point, bytes] = first_code_point(text);
    result += point == '\t'                    ? " "
              : steers(point)                  ? "?"
              : point == kReplacementCharacter ? "\uFFFD"
                                               : text.substr(0, bytes);
    text.remove_prefix(bytes);
  }
  return result;
}

// CI services take "##[" and "##vso[" for a command anywhere in a line. This respells the second '#'.
inline std::string without_log_commands(std::string text, std::string_view spelling) {
  for (const std::string_view opening : {"##[", "##vso["}) {
    for (std::size_t at = 0; (at = text.find(opening, at)) != std::string::npos; at += 2)
      text.replace(at + 1, 1, spelling);
  }
  return text;
}

// For a terminal or a log.
inline std::string printable(std::string_view text) {
  std::string result = without_log_commands(well_formed(text), "\\#");
  // GitHub also obeys a line that starts with "::" after any kind of space.
  const std::size_t first =
      std::ranges::find_if(result, [](unsigned char byte) { return byte > ' ' && byte < 0x80; }) - result.begin();
  if (result.compare(first, 2, "::") == 0) result.insert(first, 1, '\\');
  return result;
}

}  // namespace whyhang::trace
