// CUDA's fat binaries, as the job holds them and as they are saved in `code/` beside its traces. NVIDIA publishes no
// layout; this is the one in the output of nvcc 12 and 13.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace whyhang::trace {

struct FatHeader {
  static constexpr std::string_view kMagic = "\x50\xed\x55\xba";

  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_bytes;
  std::uint64_t entries_bytes;
};

struct FatEntry {
  static constexpr std::uint16_t kPtx = 1;
  static constexpr std::uint16_t kCubin = 2;
  static constexpr std::uint64_t kLz4 = 0x2000;
  static constexpr std::uint64_t kZstd = 0x8000;

  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_bytes;
  std::uint64_t payload_bytes;
  std::uint32_t packed_bytes;
  std::array<std::uint32_t, 2> options_and_version;
  std::uint32_t architecture;
  std::array<std::uint32_t, 2> name;
  std::uint64_t flags;
  std::uint64_t reserved;
  std::uint64_t unpacked_bytes;
};

inline bool holds_fat_binaries(std::string_view elf_section) {
  return elf_section == ".nv_fatbin" || elf_section == "__nv_relfatbin";
}

}  // namespace whyhang::trace
