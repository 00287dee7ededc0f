// Finds the device code in a file, and unpacks it.
#pragma once

#include "analyzer/barrier/read/program.h"

namespace whyhang::barrier {

struct Image {
  enum class Kind : std::uint8_t { ptx, spirv, cubin, sycl_binary };
  enum class Packing : std::uint8_t { none, lz4, zstd };

  Kind kind{};
  std::string_view bytes;
  Packing packing = Packing::none;
  std::uint64_t unpacked_bytes = 0;
  std::uint32_t architecture = 0;       // 90 for compute_90; zero outside a fat binary
  bool has_other_machine_code = false;  // its fat binary has some for another architecture
};

// Of each fat binary, only the newest PTX is listed, or else one cubin. Both throw Malformed.
std::vector<Image> find_images(std::string_view file);
std::unique_ptr<Program> open_image(const Image& image);

}  // namespace whyhang::barrier
