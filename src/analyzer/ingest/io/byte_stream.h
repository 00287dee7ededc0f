// The bytes of a file, of standard input, or of a member of an archive.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace whyhang {

// Everything here throws InputError.
class ByteStream {
 public:
  using Reader = std::function<std::size_t(std::span<char>)>;  // gives zero at the end

  explicit ByteStream(Reader reader) : reader_(std::move(reader)) {}

  // The first bytes, which next() then gives again.
  std::string_view head();
  // Valid until the next call. Empty at the end.
  std::string_view next();
  void read_all(std::string& bytes, std::size_t limit);

 private:
  Reader reader_;
  std::string buffer_;
  bool holds_head_ = false;
};

// "-" is standard input.
void with_file(const std::filesystem::path& path, const std::function<void(ByteStream&)>& use);

bool is_archive(std::string_view head);

// What may still be unpacked from one file, through all the archives within it.
struct Expansion {
  std::uint64_t packed = 0;
  std::uint64_t unpacked = 0;
  bool is_past_limit = false;
};

struct ArchiveMember {
  std::string name;  // empty for a file that is only compressed
  std::int64_t modified = 0;
  ByteStream& bytes;
};
// Stops when `use` returns false.
void for_each_member(ByteStream& archive, Expansion& expansion, bool is_outermost,
                     const std::function<bool(const ArchiveMember&)>& use);

bool is_all_zeros(std::string_view bytes);

}  // namespace whyhang
