// Reads a file, finds the device code in it, and unpacks that.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "analyzer/barrier/read/program.h"

namespace whyhang::barrier {

// The bytes of a module. A library of gigabytes is mapped, and only the parts in use stay in memory.

class FileBytes {
 public:
  // Throws InputError.
  explicit FileBytes(const std::filesystem::path& path);
  explicit FileBytes(std::string bytes) : owned_(std::move(bytes)), view_(owned_) {}
  FileBytes(const FileBytes&) = delete;
  FileBytes& operator=(const FileBytes&) = delete;
  ~FileBytes();

  std::string_view view() const { return view_; }
  // They are read from the file again if they are needed after all.
  void let_go_of_pages() const;

 private:
  std::string owned_;
  std::string_view view_;
  void* mapping_ = nullptr;
};

struct Image {
  enum class Kind : std::uint8_t { ptx, spirv, cubin, sycl_binary };
  enum class Packing : std::uint8_t { none, lz4, zstd };

  Kind kind{};
  std::string_view bytes;
  Packing packing = Packing::none;
  std::uint64_t unpacked_bytes = 0;
  std::uint32_t architecture = 0;  // 90 for compute_90; zero outside a fat binary
  bool has_other_code = false;     // its fat binary has machine code for an architecture that may be meant
};

// Of each fat binary, one image is listed: the newest PTX that suits the choice, or else the newest cubin.
// These throw Malformed.
std::vector<Image> find_images(std::string_view file, CodeChoice choice);
std::string unpack(const Image& image);
// Of its unpacked bytes, unless they are machine code.
std::unique_ptr<Program> read_image(const Image& image, std::string bytes);

}  // namespace whyhang::barrier
