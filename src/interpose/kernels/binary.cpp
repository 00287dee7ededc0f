#include "interpose/kernels/binary.h"

#include <elf.h>

#include "trace/fat_binary.h"

namespace whyhang::interpose {
namespace {

using trace::FatEntry;
using trace::FatHeader;

template <typename Record>
std::string_view bytes_of(const Record& record) {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

}  // namespace

std::vector<Section> sections_of(std::string_view file) {
  if (!file.starts_with(ELFMAG)) return {};
  const auto header = read_at<Elf64_Ehdr>(file, 0);
  const auto section = [&](std::uint64_t index) {
    return read_at<Elf64_Shdr>(file, header.e_shoff + (index * header.e_shentsize));
  };
  const std::string_view names = part_of(file, section(header.e_shstrndx).sh_offset);
  std::vector<Section> sections;
  sections.reserve(header.e_shnum);
  for (unsigned index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr one = section(index);
    sections.push_back({text_at(names, one.sh_name), part_of(file, one.sh_offset, one.sh_size)});
  }
  return sections;
}

void append_ptx(std::string_view fat_binaries, std::string& kept, std::size_t most) {
  while (fat_binaries.size() >= sizeof(FatHeader) && kept.size() <= most) {
    const auto header = read_at<FatHeader>(fat_binaries, 0);
    if (!fat_binaries.starts_with(FatHeader::kMagic)) {
      fat_binaries.remove_prefix(alignof(FatHeader));  // padding
      continue;
    }
    fat_binaries = part_of(fat_binaries, std::max<std::size_t>(header.header_bytes, sizeof header));
    std::string ptx;
    std::string others;
    for (std::string_view entries = part_of(fat_binaries, 0, header.entries_bytes); !entries.empty();) {
      const auto entry = read_at<FatEntry>(entries, 0);
      const std::uint64_t size = std::max<std::uint64_t>(entry.header_bytes + entry.payload_bytes, sizeof entry);
      const FatEntry emptied{.kind = entry.kind,
                             .version = entry.version,
                             .header_bytes = sizeof entry,
                             .architecture = entry.architecture};
      if (entry.kind == FatEntry::kPtx) {
        ptx += part_of(entries, 0, size);
      } else {
        others += bytes_of(emptied);
      }
      entries = part_of(entries, size);
    }
    fat_binaries = part_of(fat_binaries, header.entries_bytes);
    const FatHeader shortened{header.magic, header.version, sizeof header, ptx.size() + others.size()};
    if (!ptx.empty()) kept.append(bytes_of(shortened)).append(ptx).append(others);
  }
}

// Each instruction starts with its length in words and its opcode. OpEntryPoint has its name in its fourth word.
std::vector<std::string_view> entry_points_of(std::string_view spirv) {
  constexpr std::uint32_t kMagic = 0x07230203;
  constexpr std::uint32_t kEntryPoint = 15;
  constexpr std::size_t kWord = sizeof(std::uint32_t);
  std::vector<std::string_view> names;
  if (read_at<std::uint32_t>(spirv, 0) != kMagic) return names;
  std::size_t offset = 5 * kWord;
  for (std::uint32_t first = 0; (first = read_at<std::uint32_t>(spirv, offset)) >> 16U != 0;
       offset += (first >> 16U) * kWord) {
    if ((first & 0xffffU) == kEntryPoint) names.push_back(text_at(spirv, offset + (3 * kWord)));
  }
  return names;
}

}  // namespace whyhang::interpose
