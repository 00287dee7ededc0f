#include "inspect/python_frames.h"

#include <array>

namespace whyhang::inspect {
namespace {

void append_utf8(std::string& text, std::uint32_t point) {
  if (point >= 0xdc80 && point <= 0xdcff) {  // how Python keeps a byte of a path that was not UTF-8
    text += static_cast<char>(point & 0xffU);
    return;
  }
  unsigned trailing = (point >= 0x80 ? 1 : 0) + (point >= 0x800 ? 1 : 0) + (point >= 0x10000 ? 1 : 0);
  constexpr std::array<std::uint32_t, 4> kLead{0x00, 0xc0, 0xe0, 0xf0};
  text += static_cast<char>(kLead[trailing] | (point >> (6 * trailing)));
  while (trailing-- > 0) text += static_cast<char>(0x80U | ((point >> (6 * trailing)) & 0x3fU));
}

// Up to 3.10 the table is pairs of steps in bytes and lines. In 3.9 a pair's line begins after its bytes.
std::int64_t line_in_pairs(int minor_version, const std::string& table, std::int64_t line, int offset) {
  constexpr int kNoLine = -128;
  int end = 0;
  for (std::size_t next = 0; next + 1 < table.size() && end <= offset; next += 2) {
    end += static_cast<unsigned char>(table[next]);
    const int step = static_cast<std::int8_t>(table[next + 1]);  // NOLINT(bugprone-signed-char-misuse)
    if (minor_version == 9 ? end <= offset : step != kNoLine) line += step;
  }
  return line;
}

// From 3.11 on an entry begins with the only byte that has the top bit: four bits of form, and three of length.
std::int64_t line_in_locations(const std::string& table, std::int64_t line, int offset) {
  constexpr unsigned kFirstOneLineForm = 10;
  constexpr unsigned kFirstVarintForm = 13;
  constexpr unsigned kNoLocationForm = 15;
  const auto byte_at = [&](std::size_t index) -> unsigned { return static_cast<unsigned char>(table[index]); };
  int end = 0;
  for (std::size_t next = 0; next < table.size() && end <= offset; ++next) {
    if ((byte_at(next) & 0x80U) == 0) continue;
    const unsigned form = (byte_at(next) >> 3U) & 15U;
    end += static_cast<int>(((byte_at(next) & 7U) + 1) * 2);
    if (form >= kFirstOneLineForm && form < kFirstVarintForm) line += form - kFirstOneLineForm;
    if (form < kFirstVarintForm || form == kNoLocationForm) continue;
    std::uint32_t step = 0;
    for (unsigned shift = 0; shift < 30 && next + 1 < table.size(); shift += 6) {
      step |= (byte_at(++next) & 63U) << shift;
      if ((byte_at(next) & 64U) == 0) break;
    }
    line += (step & 1U) != 0 ? -std::int64_t{step >> 1U} : std::int64_t{step >> 1U};
  }
  return line;
}

}  // namespace

std::string to_utf8(const std::string& units, unsigned width) {
  std::string text;
  for (std::size_t next = 0; next + width <= units.size(); next += width) {
    std::uint32_t point = 0;
    std::memcpy(&point, &units[next], width);
    append_utf8(text, point);
  }
  return text;
}

// Python's own function for this would follow pointers into a code object that may be gone.
std::uint32_t LineTable::line_at(int offset) const {
  return std::max<std::int64_t>(0, minor_version <= 10 ? line_in_pairs(minor_version, table, first_line, offset)
                                                       : line_in_locations(table, first_line, offset));
}

}  // namespace whyhang::inspect
