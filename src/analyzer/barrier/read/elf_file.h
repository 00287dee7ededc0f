// Reads an ELF file in memory, which may be damaged. Everything here throws Malformed.
#pragma once

#include <gelf.h>

#include "analyzer/barrier/read/program.h"

namespace whyhang::barrier {

inline std::string_view cut(std::string_view bytes, std::uint64_t offset, std::uint64_t size, const char* what) {
  if (offset > bytes.size() || size > bytes.size() - offset) throw Malformed(std::string(what) + " is cut short");
  return bytes.substr(offset, size);
}

template <typename Record>
Record record_at(std::string_view bytes, std::uint64_t offset, const char* what) {
  Record record{};
  cut(bytes, offset, sizeof record, what).copy(reinterpret_cast<char*>(&record), sizeof record);
  return record;
}

using ElfHandle = std::unique_ptr<Elf, int (*)(Elf*)>;

// An ELF file or an archive of them.
inline ElfHandle open_elf(std::string_view bytes, const char* what) {
  elf_version(EV_CURRENT);
  ElfHandle elf(elf_memory(const_cast<char*>(bytes.data()), bytes.size()), elf_end);
  if (elf_kind(elf.get()) == ELF_K_NONE) throw Malformed(std::string(what) + " is cut short");
  return elf;
}

class ElfFile {
 public:
  explicit ElfFile(std::string_view bytes) : bytes_(bytes), elf_(open_elf(bytes, kWhat)) {
    if (gelf_getehdr(elf_.get(), &header_) == nullptr || header_.e_ident[EI_CLASS] != ELFCLASS64 ||
        header_.e_ident[EI_DATA] != ELFDATA2LSB)
      throw Malformed("it is not a 64-bit little-endian ELF file");
    for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf_.get(), section)) != nullptr;)
      gelf_getshdr(section, &sections_.emplace_back());
    // libelf takes a file that ends before its table of sections for one that has none.
    if (header_.e_shoff != 0 && (sections_.empty() || elf_getshdrstrndx(elf_.get(), &names_) != 0))
      throw Malformed("the ELF file is cut short");
  }

  bool is_cubin() const { return header_.e_machine == EM_CUDA; }
  const GElf_Ehdr& header() const { return header_; }
  // Without the empty one at index zero.
  const std::vector<GElf_Shdr>& sections() const { return sections_; }
  std::string_view name_of(const GElf_Shdr& section) const { return string_at(names_, section.sh_name); }

  std::string_view contents_of(const GElf_Shdr& section) const {
    return section.sh_type == SHT_NOBITS ? "" : cut(bytes_, section.sh_offset, section.sh_size, kWhat);
  }

  std::string_view string_at(std::size_t table, std::size_t offset) const {
    const char* text = elf_strptr(elf_.get(), table, offset);
    if (text == nullptr) throw Malformed("a name in the ELF file lies outside its table");
    return text;
  }

 private:
  static constexpr const char* kWhat = "the ELF file";

  std::string_view bytes_;
  ElfHandle elf_;
  GElf_Ehdr header_{};
  std::vector<GElf_Shdr> sections_;
  std::size_t names_ = 0;
};

}  // namespace whyhang::barrier
