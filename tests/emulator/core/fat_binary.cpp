// Only the wrapper has a public header. The other layouts are those found in the output of nvcc 13.

#include "core/fat_binary.h"

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "core/device.h"

namespace emulator {
namespace {

struct Wrapper {
  static constexpr uint32_t kMagic = 0x466243b1;

  uint32_t magic;
  uint32_t version;
  const char* data;
};

struct Header {
  static constexpr uint32_t kMagic = 0xba55ed50;

  uint32_t magic;
  uint16_t version;
  uint16_t header_bytes;
  uint64_t entries_bytes;
};

struct Entry {
  static constexpr uint16_t kPtx = 1;
  static constexpr uint16_t kCubin = 2;
  static constexpr uint64_t kLz4 = 0x2000;
  static constexpr uint64_t kZstd = 0x8000;

  uint16_t kind;
  uint16_t version;
  uint32_t header_bytes;
  uint64_t payload_bytes;
  uint32_t compressed_bytes;
  uint32_t unused_1[2];
  uint32_t architecture;
  uint32_t unused_2[2];
  uint64_t flags;
  uint64_t unused_3;
  uint64_t decompressed_bytes;
};

template <typename T>
T read(const void* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

// Nearly every system has these libraries, and few have their headers.
template <typename Signature>
Signature* find_function(const char* soname, const char* name) {
  void* library = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
  return library ? reinterpret_cast<Signature*>(dlsym(library, name)) : nullptr;
}

std::string payload_of(const char* at) {
  if (!at) return {};
  const auto entry = read<Entry>(at);
  const char* payload = at + entry.header_bytes;
  if ((entry.flags & (Entry::kZstd | Entry::kLz4)) == 0) return {payload, entry.payload_bytes};

  std::string code(entry.decompressed_bytes, '\0');
  size_t written = 0;
  if ((entry.flags & Entry::kZstd) != 0) {
    const auto zstd = find_function<size_t(void*, size_t, const void*, size_t)>("libzstd.so.1", "ZSTD_decompress");
    if (zstd) written = zstd(code.data(), code.size(), payload, entry.compressed_bytes);
  } else if (const auto lz4 = find_function<int(const char*, char*, int, int)>("liblz4.so.1", "LZ4_decompress_safe")) {
    written = lz4(payload, code.data(), static_cast<int>(entry.compressed_bytes), static_cast<int>(code.size()));
  }
  return written == code.size() ? code : std::string();
}

const char* best_entry(const char* data, uint16_t kind) {
  const uint32_t wanted = 10 * device_attribute(cudaDevAttrComputeCapabilityMajor).value();
  const auto header = read<Header>(data);
  const char* first = data + header.header_bytes;
  const char* best = nullptr;
  for (const char* at = first; at < first + header.entries_bytes;) {
    const auto entry = read<Entry>(at);
    if (entry.kind == kind && (!best || entry.architecture == wanted)) best = at;
    at += entry.header_bytes + entry.payload_bytes;
  }
  return best;
}

DeviceCode unpack_entries(const char* data) {
  if (read<uint32_t>(data) != Header::kMagic) return {};
  return {payload_of(best_entry(data, Entry::kCubin)), payload_of(best_entry(data, Entry::kPtx))};
}

}  // namespace

DeviceCode unpack_fat_binary(const void* wrapper) {
  if (!wrapper || read<uint32_t>(wrapper) != Wrapper::kMagic) return {};
  return unpack_entries(read<Wrapper>(wrapper).data);
}

DeviceCode unpack_image(const void* image) {
  const auto* bytes = static_cast<const char*>(image);
  if (read<uint32_t>(image) == Wrapper::kMagic) return unpack_fat_binary(image);
  if (read<uint32_t>(image) == Header::kMagic) return unpack_entries(bytes);
  if (std::memcmp(image, ELFMAG, SELFMAG) != 0) return {.ptx = bytes};
  const auto elf = read<Elf64_Ehdr>(image);  // Its two tables come last.
  return {.cubin = {bytes, std::max(elf.e_shoff + (size_t{elf.e_shnum} * elf.e_shentsize),
                                    elf.e_phoff + (size_t{elf.e_phnum} * elf.e_phentsize))}};
}

}  // namespace emulator
