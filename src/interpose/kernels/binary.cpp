#include "interpose/kernels/binary.h"

#include <elf.h>

namespace whyhang::interpose {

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

}  // namespace whyhang::interpose
