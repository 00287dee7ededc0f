// NVIDIA's libnccl.so has the CUDA runtime linked into it. Its symbol table names those functions, so each of them gets
// a jump to the emulator's, in this process's memory alone.

#include <dlfcn.h>
#include <fcntl.h>
#include <gelf.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string_view>

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" void __cudaRegisterFunction(void** module, const void* host_function, char*, const char* name, int, void*,
                                       void*, void*, void*, int*);

namespace emulator {
namespace {

void require(bool holds, const char* path, const char* problem) {
  if (holds) return;
  std::fprintf(stderr, "emulator: cannot run %s: %s\n", path, problem);
  std::_Exit(2);
}

// The names stay valid for good.
void visit_functions(const char* path, const std::function<void(const char* name, const GElf_Sym&)>& visit) {
  elf_version(EV_CURRENT);
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  Elf* file = elf_begin(descriptor, ELF_C_READ_MMAP, nullptr);
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(file, section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header)->sh_type != SHT_SYMTAB) continue;
    Elf_Data* symbols = elf_getdata(section, nullptr);
    GElf_Sym symbol;
    for (int index = 0; gelf_getsym(symbols, index, &symbol) != nullptr; ++index) {
      if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF)
        visit(elf_strptr(file, header.sh_link, symbol.st_name), symbol);
    }
  }
  close(descriptor);
}

constexpr std::array<unsigned char, 6> kJumpToNextWord{0xff, 0x25, 0, 0, 0, 0};  // on x86-64
constexpr size_t kJumpBytes = kJumpToNextWord.size() + sizeof(void*);

bool write_jump(std::byte* from, const void* to) {
  const size_t into_page = reinterpret_cast<uintptr_t>(from) % getpagesize();
  if (mprotect(from - into_page, into_page + kJumpBytes, PROT_READ | PROT_WRITE | PROT_EXEC) != 0) return false;
  std::memcpy(from, kJumpToNextWord.data(), kJumpToNextWord.size());
  std::memcpy(from + kJumpToNextWord.size(), static_cast<const void*>(&to), sizeof to);
  return true;
}

[[gnu::constructor]] void redirect_runtime_of_nccl() {
  const char* path = std::getenv("WHYHANG_EMULATOR_REAL_NCCL");
  if (path == nullptr) return;
  void* nccl = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  require(nccl != nullptr, path, dlerror());
  const link_map* loaded = nullptr;
  dlinfo(nccl, RTLD_DI_LINKMAP, static_cast<void*>(&loaded));
  void* runtime = dlopen(EMULATED_RUNTIME, RTLD_NOW | RTLD_NOLOAD);
  int redirected = 0;
  visit_functions(path, [&](const char* name, const GElf_Sym& symbol) {
    auto* function = reinterpret_cast<std::byte*>(loaded->l_addr + symbol.st_value);
    // NCCL has registered its kernels already, with the runtime that it brought.
    if (std::string_view(name).find("ncclDevKernel") != std::string_view::npos)
      __cudaRegisterFunction(nullptr, function, nullptr, name, 0, nullptr, nullptr, nullptr, nullptr, nullptr);
    if (!std::string_view(name).starts_with("cuda") || symbol.st_size < kJumpBytes) return;
    // Unlike dlsym, this passes a preloaded library by, which on a GPU does not see these calls either.
    const void* emulated = dlvsym(runtime, name, EMULATED_RUNTIME);
    redirected += emulated != nullptr && write_jump(function, emulated) ? 1 : 0;
  });
  dlerror();
  require(redirected > 0, path, "its symbol table names no CUDA runtime; take the library from NVIDIA's wheel");
}

}  // namespace
}  // namespace emulator
