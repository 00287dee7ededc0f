// Reading the job's binaries. Whatever lies outside the bytes reads as zeros or as empty.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

namespace whyhang::interpose {

inline std::string_view part_of(std::string_view bytes, std::uint64_t offset, std::uint64_t size = -1) {
  return bytes.substr(std::min<std::uint64_t>(offset, bytes.size()), size);
}

inline std::string_view text_at(std::string_view bytes, std::uint64_t offset) {
  const std::string_view rest = part_of(bytes, offset);
  return rest.substr(0, rest.find('\0'));
}

template <typename T>
T read_at(std::string_view bytes, std::uint64_t offset) {
  T value{};
  const std::string_view part = part_of(bytes, offset, sizeof value);
  if (part.size() == sizeof value) part.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

struct Section {
  std::string_view name;
  std::string_view bytes;
};

// None if this is no ELF file.
std::vector<Section> sections_of(std::string_view file);

}  // namespace whyhang::interpose
