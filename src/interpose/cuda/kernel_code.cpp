#include <elf.h>

#include <array>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "interpose/cuda/kernels.h"
#include "interpose/kernels/binary.h"
#include "interpose/loader/loaded_objects.h"
#include "interpose/os/fixed_map.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/spin_lock.h"
#include "trace/fat_binary.h"

namespace whyhang::interpose::cuda {
namespace {

using trace::FatHeader;

// What nvcc leaves in a program for each source file.
struct FatWrapper {
  static constexpr std::uint32_t kMagic = 0x466243b1;
  static constexpr std::uint32_t kNotLinked = 1;
  std::uint32_t magic;
  std::uint32_t version;
  const char* fat_binary;
};

// Few of a library's hundreds of fat binaries are ever launched from, so those are saved late.
struct Image {
  CodeFile saved;
  const char* unsaved = nullptr;
};

using Images = std::unordered_map<std::uint64_t, Image>;  // by module, by function with name, and by name

struct ImageState {
  SpinLock lock;
  Images* images;
};
ForkLocal<ImageState> image_state;

std::optional<Image> find_image(std::uint64_t key) {
  const std::lock_guard lock(image_state->lock);
  if (image_state->images == nullptr || !image_state->images->contains(key)) return std::nullopt;
  return image_state->images->at(key);
}

void set_image(std::uint64_t key, const std::optional<Image>& image) {
  const std::lock_guard lock(image_state->lock);
  if (image_state->images == nullptr) image_state->images = new Images;
  if (image) {
    (*image_state->images)[key] = *image;
  } else {
    image_state->images->erase(key);
  }
}

std::uint64_t key_of_function(const void* function, std::string_view name) {
  return trace::Hash().add_address(function).add(name).value();
}

// PTX may take more memory than the library keeps in reserve.
template <typename... Limit>
bool try_to_append_ptx(std::string_view fat_binaries, std::string& ptx, Limit... limit) {
  try {
    append_ptx(fat_binaries, ptx, limit...);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

CodeFile save_ptx_in(std::string_view image) {
  if (image.starts_with(ELFMAG)) return {};
  if (!image.starts_with(FatHeader::kMagic)) return save_code(image, ".ptx");
  std::string ptx;
  return try_to_append_ptx(image, ptx) ? save_code(ptx, ".fatbin") : CodeFile{};
}

// The driver is given no size, so this reads no further than each kind of image is sure to reach.
std::string_view extent_of(const char* image) {
  const std::string_view start(image, strnlen(image, sizeof(std::uint32_t)));
  if (start == ELFMAG) return start;
  if (start != FatHeader::kMagic) return image;
  const auto header = read_at<FatHeader>({image, sizeof(FatHeader)}, 0);
  return {image, header.header_bytes + header.entries_bytes};
}

std::optional<CodeFile> read_library(std::string_view bytes, const CodeFile& in_place) {
  std::optional<std::string> ptx;
  for (const Section& section : sections_of(bytes)) {
    if (!trace::holds_fat_binaries(section.name)) continue;
    if (!try_to_append_ptx(section.bytes, ptx ? *ptx : ptx.emplace(), kLargestCopiedCode)) return in_place;
  }
  if (!ptx) return std::nullopt;
  return ptx->size() > kLargestCopiedCode ? in_place : save_code(*ptx, ".fatbin");
}

}  // namespace

// A cubin is an ELF file with a section `.text.NAME` for each function.
void keep_cubin(std::string_view cubin) {
  constexpr std::string_view kPrefix = ".text.";
  std::vector<std::string_view> functions;
  for (const Section& section : sections_of(cubin)) {
    if (section.name.starts_with(kPrefix)) functions.push_back(section.name.substr(kPrefix.size()));
  }
  note_definitions(functions, save_code(cubin, ".cubin"));
}

void note_loaded_image(const void* module, const void* image) {
  const auto* bytes = static_cast<const char*>(image);
  if (read_at<std::uint32_t>({bytes, strnlen(bytes, sizeof(std::uint32_t))}, 0) != FatWrapper::kMagic) {
    set_image(key_of(module), Image{save_ptx_in(extent_of(bytes))});
    return;
  }
  // Linking for the device leaves the PTX in other fat binaries of the same library.
  const auto wrapper = read_at<FatWrapper>({bytes, sizeof(FatWrapper)}, 0);
  const bool has_its_ptx = wrapper.version == FatWrapper::kNotLinked;
  set_image(key_of(module), has_its_ptx ? std::optional(Image{.unsaved = wrapper.fat_binary}) : std::nullopt);
}

void note_loaded_file(const void* module, const char* path) {
  const auto read = [](std::string_view bytes, const CodeFile&) { return std::optional(save_ptx_in(bytes)); };
  set_image(key_of(module), Image{read_code_file(path, read)});
}

void note_function(const void* function, const void* module, std::string_view name) {
  const std::optional<Image> image = find_image(key_of(module));
  set_image(key_of_function(function, name), image);
  set_image(key_of_function(nullptr, name), image);
}

// A CUkernel may be launched as the CUfunction that stands for it in one context, and then only the name is left.
CodeFile ptx_of(const void* function, std::string_view name) {
  std::optional<Image> image = find_image(key_of_function(function, name));
  if (!image) image = find_image(key_of_function(nullptr, name));
  if (image && image->unsaved == nullptr) return image->saved;
  if (image && segment_at(image->unsaved).contains(image->unsaved)) return save_ptx_in(extent_of(image->unsaved));
  constexpr std::array<std::string_view, 3> kRuntimes{"libcuda.", "libcudart.", "libcupti."};
  return code_of_caller(read_library, kRuntimes);
}

}  // namespace whyhang::interpose::cuda
