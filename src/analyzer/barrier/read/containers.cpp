#include "analyzer/barrier/read/containers.h"

#include <ar.h>
#include <fcntl.h>
#include <lz4.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <utility>

#include "analyzer/barrier/ir/request.h"
#include "analyzer/barrier/read/elf_file.h"
#include "analyzer/model/input.h"
#include "trace/fat_binary.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kMaxBytesFromPipe = 1U << 30U;

// Returns an error number, or zero.
int read_to_end(int descriptor, std::string& bytes) {
  std::array<char, 1U << 16U> buffer{};
  while (bytes.size() < kMaxBytesFromPipe) {
    const ssize_t count = read(descriptor, buffer.data(), buffer.size());
    if (count == 0) return 0;
    if (count < 0 && errno != EINTR) return errno;
    if (count > 0) bytes.append(buffer.data(), count);
  }
  return EFBIG;
}

using namespace std::string_view_literals;
using trace::FatEntry;
using trace::FatHeader;

constexpr auto kSpirvMagic = "\x03\x02\x23\x07"sv;
constexpr auto kZstdMagic = "\x28\xb5\x2f\xfd"sv;
constexpr std::uint64_t kLargestImage = 1ULL << 30U;
constexpr auto kMlirMagic = "ML\xefR"sv;

// Kernels of which only the names can be read.
class OpaqueProgram : public Program {
 public:
  OpaqueProgram(const std::vector<std::string_view>& symbols, Unsupported reason) : reason_(std::move(reason)) {
    for (const std::string_view symbol : symbols) entries_.push_back({std::string(symbol)});
  }

  std::optional<Kernel> lower(std::size_t) const override { throw Unsupported(reason_); }

 private:
  Unsupported reason_;
};

// Machine code runs on its own architecture and on later ones of the same generation.
bool can_run_on(const Image& image, std::uint32_t architecture) {
  return architecture == 0 || (image.architecture <= architecture &&
                               (image.kind == Image::Kind::ptx || image.architecture / 10 == architecture / 10));
}

struct FoundImages {
  CodeChoice choice;
  std::vector<Image> chosen;
  std::vector<Image> for_other_devices;  // of the fat binaries that have nothing for the chosen architecture

  void push_back(const Image& image) { chosen.push_back(image); }
};

// Returns its size.
std::size_t add_fat_binary(std::string_view bytes, FoundImages& images) {
  constexpr const char* kWhat = "a fat binary";
  const auto header = record_at<FatHeader>(bytes, 0, kWhat);
  if (header.header_bytes < sizeof header) throw Malformed("a fat binary has a damaged header");
  const std::string_view entries = cut(bytes, header.header_bytes, header.entries_bytes, kWhat);
  std::optional<Image> best;
  std::vector<std::uint32_t> machine_architectures;
  const CodeChoice choice = images.choice;
  const auto rank = [&](const Image& image) {
    return std::tuple(can_run_on(image, choice.architecture),
                      (image.kind == Image::Kind::cubin) == choice.prefers_machine_code, image.architecture);
  };
  for (std::size_t offset = 0; offset < entries.size();) {
    const auto entry = record_at<FatEntry>(entries, offset, kWhat);
    if (entry.header_bytes < sizeof entry) throw Malformed("a fat binary has a damaged entry");
    Image image{.kind = entry.kind == FatEntry::kPtx ? Image::Kind::ptx : Image::Kind::cubin,
                .bytes = cut(entries, offset + entry.header_bytes, entry.payload_bytes, kWhat),
                .unpacked_bytes = entry.unpacked_bytes,
                .architecture = entry.architecture};
    if ((entry.flags & (FatEntry::kLz4 | FatEntry::kZstd)) != 0) {
      image.packing = (entry.flags & FatEntry::kZstd) != 0 ? Image::Packing::zstd : Image::Packing::lz4;
      image.bytes = cut(image.bytes, 0, entry.packed_bytes, kWhat);
    }
    offset += entry.header_bytes + entry.payload_bytes;
    if (entry.kind == FatEntry::kCubin) machine_architectures.push_back(entry.architecture);
    // Of two for one architecture, the later has the instructions that only it can run, as sm_90a follows sm_90.
    const bool is_readable = entry.kind == FatEntry::kPtx || entry.kind == FatEntry::kCubin;
    if (!best || (is_readable && rank(image) >= rank(*best))) best = image;
  }
  if (best) {
    best->has_other_code =
        choice.architecture != best->architecture &&
        std::ranges::any_of(machine_architectures, [&](std::uint32_t other) { return other != best->architecture; });
    (can_run_on(*best, choice.architecture) ? images.chosen : images.for_other_devices).push_back(*best);
  }
  return header.header_bytes + entries.size();
}

// CuTe DSL keeps its code as a constant in MLIR bytecode, and in the objects that it exports.
void add_embedded(std::string_view bytes, FoundImages& images) {
  constexpr auto kFatHeader = "\x50\xed\x55\xba\x01\x00\x10\x00"sv;
  const std::size_t before = images.chosen.size() + images.for_other_devices.size();
  for (std::size_t at = 0; (at = bytes.find(kFatHeader, at)) != std::string_view::npos;)
    at += add_fat_binary(bytes.substr(at), images);
  if (images.chosen.size() + images.for_other_devices.size() > before) return;
  for (std::size_t at = 1;
       (at = bytes.find(ELFMAG, at)) != std::string_view::npos && at + sizeof(GElf_Ehdr) <= bytes.size(); ++at) {
    const auto header = record_at<GElf_Ehdr>(bytes, at, "a cubin");
    if (header.e_machine != EM_CUDA) continue;
    const std::uint64_t size =
        std::max({sizeof header, header.e_shoff + (std::uint64_t{header.e_shnum} * header.e_shentsize),
                  header.e_phoff + (std::uint64_t{header.e_phnum} * header.e_phentsize)});
    images.push_back({.kind = Image::Kind::cubin, .bytes = cut(bytes, at, size, "a cubin")});
    at += size - 1;
  }
}

// A module does not state its size, so it ends where padding or the next module begins.
std::size_t add_spirv(std::string_view bytes, FoundImages& images) {
  constexpr std::size_t kHeaderBytes = 20;
  std::size_t end = kHeaderBytes;
  while (end + 4 <= bytes.size() && !bytes.substr(end).starts_with(kSpirvMagic)) {
    const std::size_t words = record_at<std::uint32_t>(bytes, end, "SPIR-V") >> 16U;
    if (words == 0) break;
    end += 4 * words;
  }
  images.push_back({.kind = Image::Kind::spirv, .bytes = cut(bytes, 0, end, "a SPIR-V module")});
  return end;
}

std::size_t add_zstd_frame(std::string_view bytes, FoundImages& images) {
  const std::size_t size = ZSTD_findFrameCompressedSize(bytes.data(), bytes.size());
  if (ZSTD_isError(size) != 0) throw Malformed("a compressed SYCL image is damaged");
  images.push_back({Image::Kind::sycl_binary, bytes.substr(0, size), Image::Packing::zstd,
                    ZSTD_getFrameContentSize(bytes.data(), size)});
  return size;
}

// Images follow each other, with zeros between them. Returns whether all of the bytes were understood.
bool add_sequence(std::string_view bytes, FoundImages& images) {
  while (true) {
    bytes.remove_prefix(std::min(bytes.find_first_not_of('\0'), bytes.size()));
    if (bytes.starts_with(FatHeader::kMagic)) {
      bytes.remove_prefix(add_fat_binary(bytes, images));
    } else if (bytes.starts_with(kSpirvMagic)) {
      bytes.remove_prefix(add_spirv(bytes, images));
    } else if (bytes.starts_with(kZstdMagic)) {
      bytes.remove_prefix(add_zstd_frame(bytes, images));
    } else {
      return bytes.empty();
    }
  }
}

void add_elf(std::string_view bytes, FoundImages& images) {
  const ElfFile elf(bytes);
  if (elf.is_cubin()) return images.push_back({.kind = Image::Kind::cubin, .bytes = bytes});
  for (const GElf_Shdr& section : elf.sections()) {
    const std::string_view name = elf.name_of(section);
    if (trace::holds_fat_binaries(name)) {
      if (!add_sequence(elf.contents_of(section), images)) throw Malformed("a fat binary has a damaged header");
    } else if (name.starts_with("__CLANG_OFFLOAD_BUNDLE__sycl") && !add_sequence(elf.contents_of(section), images)) {
      images.push_back({.kind = Image::Kind::sycl_binary});
    }
  }
  if (elf.header().e_type == ET_REL && images.chosen.empty() && images.for_other_devices.empty())
    add_embedded(bytes, images);
}

void add_archive(std::string_view bytes, FoundImages& images) {
  const ElfHandle archive = open_elf(bytes, "the archive");
  std::size_t end = SARMAG;
  for (Elf_Cmd command = ELF_C_READ_MMAP; command != ELF_C_NULL;) {
    const ElfHandle member(elf_begin(-1, command, archive.get()), elf_end);
    const Elf_Arhdr* header = elf_getarhdr(member.get());
    if (header == nullptr) break;
    const std::string_view contents = cut(bytes, elf_getbase(member.get()), header->ar_size, "the archive");
    if (contents.starts_with(ELFMAG)) add_elf(contents, images);
    end = contents.end() - bytes.begin() + (contents.size() % 2);
    command = elf_next(member.get());
  }
  if (end < bytes.size()) throw Malformed("the archive is cut short");
}

// It begins with `.version`, after any comments.
bool looks_like_ptx(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
    if (!text.starts_with("//") && !text.starts_with("/*")) return text.starts_with(".version");
    const std::size_t end = text[1] == '/' ? text.find_first_of("\r\n") : text.find("*/");
    if (end == std::string_view::npos) return false;
    text.remove_prefix(end + (text[1] == '/' ? 1 : 2));
  }
}

}  // namespace

FileBytes::FileBytes(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat status{};
  int error = descriptor < 0 || fstat(descriptor, &status) != 0 ? errno : 0;
  if (error == 0) {
    const bool can_map = S_ISREG(status.st_mode) && status.st_size > 0;
    void* const mapping = can_map ? mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0) : MAP_FAILED;
    if (mapping == MAP_FAILED) {
      error = read_to_end(descriptor, owned_);
      view_ = owned_;
    } else {
      mapping_ = mapping;
      view_ = {static_cast<const char*>(mapping), static_cast<std::size_t>(status.st_size)};
    }
  }
  if (descriptor >= 0) close(descriptor);
  if (error != 0) {
    throw InputError("cannot read " + path.string() + ": " + std::strerror(error) + "; name a file with device code");
  }
}

FileBytes::~FileBytes() {
  if (mapping_ != nullptr) munmap(mapping_, view_.size());
}

void FileBytes::let_go_of_pages() const {
  if (mapping_ != nullptr) madvise(mapping_, view_.size(), MADV_DONTNEED);
}

std::vector<Image> find_images(std::string_view file, CodeChoice choice) {
  FoundImages images{choice};
  if (file.starts_with(ELFMAG)) {
    add_elf(file, images);
  } else if (file.starts_with(ARMAG)) {
    add_archive(file, images);
  } else if (file.starts_with(FatHeader::kMagic) || file.starts_with(kSpirvMagic)) {
    if (!add_sequence(file, images)) throw Malformed("there are stray bytes after its device code");
  } else if (file.starts_with(kMlirMagic)) {
    add_embedded(file, images);
  } else if (looks_like_ptx(file)) {
    images.push_back({.kind = Image::Kind::ptx, .bytes = file});
  } else if (file.starts_with("\xff\xfe") || file.starts_with("\xfe\xff")) {
    throw Malformed("it is UTF-16 text, and PTX is ASCII");
  }
  return std::move(images.chosen.empty() ? images.for_other_devices : images.chosen);
}

std::string unpack(const Image& image) {
  if (image.packing == Image::Packing::none) return std::string(image.bytes);
  if (image.unpacked_bytes > kLargestImage || image.bytes.size() > kLargestImage) {
    throw Malformed("a compressed image claims to be over 1 GiB");
  }
  if (image.unpacked_bytes > kFreeExpansion + (kLargestExpansionRatio * image.bytes.size()))
    throw Malformed("a compressed image claims to be far larger than its bytes allow");
  std::string bytes(image.unpacked_bytes, '\0');
  const std::size_t written =
      image.packing == Image::Packing::zstd
          ? ZSTD_decompress(bytes.data(), bytes.size(), image.bytes.data(), image.bytes.size())
          : LZ4_decompress_safe(image.bytes.data(), bytes.data(), static_cast<int>(image.bytes.size()),
                                static_cast<int>(bytes.size()));
  if (written != bytes.size()) throw Malformed("a compressed image is damaged");
  return bytes;
}

std::unique_ptr<Program> read_image(const Image& image, std::string bytes) {
  if (image.kind == Image::Kind::ptx) return read_ptx(std::move(bytes));
  if (image.kind == Image::Kind::cubin) {
    return std::make_unique<OpaqueProgram>(
        std::vector{"(unnamed)"sv},
        Unsupported::without_ptx("it is neither PTX nor machine code, such as when it awaits link-time optimisation"));
  }
  if (bytes.starts_with(kSpirvMagic)) return read_spirv(bytes);
  return std::make_unique<OpaqueProgram>(
      std::vector{"(SYCL image)"sv},
      Unsupported::without_spirv("it is compiled ahead of time or not yet linked, so there is no SPIR-V"));
}

}  // namespace whyhang::barrier
