// Reading the job's binaries. Whatever lies outside the bytes reads as zeros or as empty.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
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

// Appends the fat binaries without their machine code, which is most of them. Its entries stay, to tell that some GPUs
// run other code than the PTX. Stops soon after `most` bytes.
void append_ptx(std::string_view fat_binaries, std::string& kept, std::size_t most = -1);

// The names of the kernels. None if this is no SPIR-V.
std::vector<std::string_view> entry_points_of(std::string_view spirv);

}  // namespace whyhang::interpose
