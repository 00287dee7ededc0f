#include "analyzer/ingest/io/byte_stream.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <exception>
#include <memory>
#include <utility>

#include "analyzer/ingest/io/limits.h"
#include "analyzer/model/input.h"
#include "trace/private_files.h"

namespace whyhang {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kChunkBytes = 64 << 10;
// The unused part of a trace is zeros, which pack far better than anything else.
constexpr std::uint64_t kZerosForAByte = 100;

[[noreturn]] void fail_to_read() {
  throw InputError(fmt::format("cannot be read: {}; check the path and its permissions", std::strerror(errno)));
}

class Unpacker {
 public:
  Unpacker(ByteStream& packed, Expansion& expansion, bool is_outermost)
      : packed_(packed),
        expansion_(expansion),
        is_outermost_(is_outermost),
        archive_(archive_read_new(), archive_read_free) {
    // Named one by one, since libarchive would start a program for some others.
    for (const auto support :
         {archive_read_support_filter_gzip, archive_read_support_filter_bzip2, archive_read_support_filter_xz,
          archive_read_support_filter_zstd, archive_read_support_format_tar, archive_read_support_format_zip_streamable,
          archive_read_support_format_empty, archive_read_support_format_raw})
      support(archive_.get());
    check(archive_read_open(archive_.get(), this, nullptr, supply, nullptr));
  }

  archive_entry* next_entry() {
    archive_entry* entry = nullptr;
    return check(archive_read_next_header(archive_.get(), &entry)) == ARCHIVE_EOF ? nullptr : entry;
  }
  bool is_only_compressed() const { return archive_format(archive_.get()) == ARCHIVE_FORMAT_RAW; }

  std::size_t read(std::span<char> into) {
    const la_ssize_t got = archive_read_data(archive_.get(), into.data(), into.size());
    if (got < 0) check(ARCHIVE_FATAL);
    expansion_.unpacked += is_all_zeros({into.data(), static_cast<std::size_t>(got)}) ? got / kZerosForAByte : got;
    if (expansion_.unpacked > kFreeExpansion + (kLargestExpansionRatio * expansion_.packed)) {
      expansion_.is_past_limit = true;
      throw InputError(
          fmt::format("unpacks to more than {} times its size, which is the limit; unpack it yourself if you trust it",
                      kLargestExpansionRatio));
    }
    return got;
  }

 private:
  static la_ssize_t supply(archive*, void* self, const void** bytes) {
    auto& unpacker = *static_cast<Unpacker*>(self);
    try {
      const std::string_view chunk = unpacker.packed_.next();
      if (unpacker.is_outermost_) unpacker.expansion_.packed += chunk.size();
      *bytes = chunk.data();
      return static_cast<la_ssize_t>(chunk.size());
    } catch (...) {
      unpacker.failure_ = std::current_exception();
      return -1;
    }
  }

  int check(int status) const {
    if (failure_) std::rethrow_exception(failure_);
    if (status >= ARCHIVE_WARN && status != ARCHIVE_RETRY) return status;
    const char* cause = archive_error_string(archive_.get());
    throw InputError(
        fmt::format("cannot be unpacked to its end ({}); copy it again", cause != nullptr ? cause : "it is truncated"));
  }

  ByteStream& packed_;
  Expansion& expansion_;
  bool is_outermost_;
  std::exception_ptr failure_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

}  // namespace

std::string_view ByteStream::head() {
  if (holds_head_) return buffer_;
  buffer_.resize(kChunkBytes);
  std::size_t size = 0;
  for (std::size_t got = 1; got > 0 && size < kChunkBytes; size += got) got = reader_(std::span(buffer_).subspan(size));
  buffer_.resize(size);
  holds_head_ = true;
  return buffer_;
}

std::string_view ByteStream::next() {
  if (std::exchange(holds_head_, false)) return buffer_;
  buffer_.resize(kChunkBytes);
  return {buffer_.data(), reader_(buffer_)};
}

void ByteStream::read_all(std::string& bytes, std::size_t limit) {
  bytes.clear();
  for (std::string_view chunk = next(); !chunk.empty(); chunk = next()) {
    if (bytes.size() + chunk.size() > limit)
      throw InputError(fmt::format(
          "is larger than {} MiB, which is the limit; dump again with a smaller TORCH_FR_BUFFER_SIZE", limit >> 20U));
    bytes += chunk;
  }
}

void with_file(const std::filesystem::path& path, const std::function<void(ByteStream&)>& use) {
  const trace::Descriptor file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail_to_read();
  ByteStream stream([&](std::span<char> into) {
    while (true) {
      const ssize_t got = read(file.get(), into.data(), into.size());
      if (got >= 0) return static_cast<std::size_t>(got);
      if (errno != EINTR) fail_to_read();
    }
  });
  use(stream);
}

bool is_all_zeros(std::string_view bytes) {
  return !bytes.empty() && bytes.front() == 0 && bytes.starts_with(bytes.substr(1));
}

bool is_archive(std::string_view head) {
  constexpr std::array kSignatures{"\x1f\x8b"sv, "PK\x03\x04"sv, "\x28\xb5\x2f\xfd"sv, "\xfd\x37zXZ"sv};
  constexpr std::size_t kTarSignatureAt = 257;
  return std::ranges::any_of(kSignatures, [&](std::string_view signature) { return head.starts_with(signature); }) ||
         (head.size() > 4 && head.starts_with("BZh") && head.substr(4).starts_with("1AY&SY")) ||
         (head.size() > kTarSignatureAt && head.substr(kTarSignatureAt).starts_with("ustar"));
}

void for_each_member(ByteStream& archive, Expansion& expansion, bool is_outermost,
                     const std::function<bool(const ArchiveMember&)>& use) {
  Unpacker unpacker(archive, expansion, is_outermost);
  std::size_t members = 0;
  while (archive_entry* entry = unpacker.next_entry()) {
    if (++members > kMaxInputFiles)
      throw InputError(fmt::format("holds more than {} files, which is the limit; pack one run's", kMaxInputFiles));
    if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry) != nullptr) continue;
    const char* name = archive_entry_pathname(entry);
    ByteStream bytes([&](std::span<char> into) { return unpacker.read(into); });
    if (!use({unpacker.is_only_compressed() || name == nullptr ? "" : name, archive_entry_mtime(entry), bytes})) return;
    // libarchive would skip the rest without a limit.
    while (!unpacker.is_only_compressed() && !bytes.next().empty()) {
    }
  }
}

}  // namespace whyhang
