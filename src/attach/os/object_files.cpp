#include "attach/os/object_files.h"

#include <gelf.h>
#include <memory>
#include <sstream>
#include "trace/private_files.h"

namespace whyhang::attach {
namespace {

constexpr std::string_view kDeleted = " (deleted)";

Address first_loaded_address(Elf* elf) {
  constexpr Address kPageMask = 4095;
  GElf_Phdr segment{};
  for (int index = 0; gelf_getphdr(elf, index, &segment) != nullptr; ++index) {
    if (segment.p_type == PT_LOAD) return segment.p_vaddr & ~kPageMask;
  }
  return 0;
}

// A file that is stripped still has the symbols that it exports.
std::vector<Symbol> search_symbols(int descriptor, const std::vector<std::string_view>& prefixes) {
  elf_version(EV_CURRENT);
  const std::unique_ptr<Elf, int (*)(Elf*)> elf(elf_begin(descriptor, ELF_C_READ_MMAP, nullptr), elf_end);
  const Address base = first_loaded_address(elf.get());
  std::vector<Symbol> found;
  GElf_Shdr header{};
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf.get(), section)) != nullptr;) {
    if (gelf_getshdr(section, &header) == nullptr || (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM))
      continue;
    Elf_Data* symbols = elf_getdata(section, nullptr);
    const Elf_Data* names = elf_getdata(elf_getscn(elf.get(), header.sh_link), nullptr);
    if (names == nullptr || names->d_buf == nullptr) continue;
    const std::string_view text(static_cast<const char*>(names->d_buf), names->d_size);
    GElf_Sym symbol{};
    for (int index = 0; gelf_getsym(symbols, index, &symbol) != nullptr; ++index) {
      if (symbol.st_shndx == SHN_UNDEF || symbol.st_name >= text.size()) continue;
      const std::string_view rest = text.substr(symbol.st_name);
      if (std::ranges::any_of(prefixes, [&](std::string_view prefix) { return rest.starts_with(prefix); }))
        found.push_back({std::string(rest.substr(0, rest.find('\0'))), symbol.st_value - base,
                         symbol.st_value - base + symbol.st_size});
    }
  }
  return found;
}

}  // namespace

// A line is "START-END PERMISSIONS OFFSET DEVICE INODE PATH".
std::vector<MappedFile> list_mapped_files(Pid process) {
  std::vector<MappedFile> files;
  std::istringstream maps(read_whole_file(path_in_proc(process, "maps")));
  for (std::string line; std::getline(maps, line);) {
    const std::size_t path = line.find('/');
    if (path == std::string::npos) continue;
    char* rest = nullptr;
    const Address start = std::strtoull(line.c_str(), &rest, 16);
    const Address end = std::strtoull(rest + 1, &rest, 16);
    const Address offset = std::strtoull(std::strchr(rest + 1, ' '), &rest, 16);
    const std::string identity(rest, &line[path]);
    if (!files.empty() && files.back().identity == identity) {
      files.back().end = end;
    } else if (offset == 0) {
      files.push_back({line.substr(path), start, end, identity});
    }
  }
  return files;
}

int open_mapped_file(Pid process, const std::string& path) {
  const std::string program = path_in_proc(process, "exe");
  const std::string source = read_link(program) == path ? program : path_in_proc(process, "root") + path;
  struct stat status{};
  if ((path.ends_with(kDeleted) && source != program) || stat(source.c_str(), &status) != 0 || !S_ISREG(status.st_mode))
    return -1;
  return trace::Descriptor::open(source.c_str(), O_RDONLY | O_NONBLOCK).release();
}

std::vector<Symbol> SymbolFinder::find(Pid process, const MappedFile& file,
                                       const std::vector<std::string_view>& prefixes) {
  const auto [known, is_new] = by_file_.try_emplace(file.identity + file.path);
  if (is_new) known->second = search_symbols(trace::Descriptor(open_mapped_file(process, file.path)).get(), prefixes);
  std::vector<Symbol> symbols = known->second;
  for (Symbol& symbol : symbols) {
    symbol.start += file.start;
    symbol.end += file.start;
  }
  return symbols;
}

}  // namespace whyhang::attach
