#pragma once

#include <string>
#include <string_view>

namespace whyhang::cli {

// Names and source lines come from the job, and must not be able to steer a terminal or forge a line of the report.
inline std::string printable(std::string_view text) {
  std::string result;
  for (std::size_t index = 0; index < text.size(); ++index) {
    const auto byte = static_cast<unsigned char>(text[index]);
    const bool is_c1_control =
        byte == 0xc2 && index + 1 < text.size() && (static_cast<unsigned char>(text[index + 1]) & 0xe0U) == 0x80;
    if (is_c1_control) ++index;
    result += byte == '\t' ? ' ' : byte < ' ' || byte == 0x7f || is_c1_control ? '?' : static_cast<char>(byte);
  }
  return result;
}

}  // namespace whyhang::cli
