#include "trace/file.h"

#include <bit>

#include "trace/private_files.h"

namespace whyhang::trace {

File::File(const std::filesystem::path& path)
    : path_(&path), descriptor_(std::make_shared<Descriptor>(Descriptor::open(path.c_str(), O_RDONLY | O_NONBLOCK))) {
  struct stat status{};
  if (!*descriptor_ || fstat(descriptor_->get(), &status) != 0) fail_with_errno();
  size_ = status.st_size;
  modified_ = status.st_mtim.tv_sec;
}

File File::part(std::uint64_t offset, std::uint64_t bytes) const {
  if (offset > size_ || bytes > size_ - offset) fail_truncated(offset + bytes);
  File part = *this;
  part.start_ += offset;
  part.size_ = bytes;
  return part;
}

bool File::is_locked() const {
  struct flock lock{};
  lock.l_type = F_RDLCK;
  return start_ == 0 && fcntl(descriptor_->get(), F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

std::vector<std::byte> File::read(std::uint64_t offset, std::uint64_t size) const {
  if (offset > size_ || size > size_ - offset) fail_truncated(offset + size);
  std::vector<std::byte> bytes(size);
  for (std::uint64_t done = 0; done < size;) {
    const ssize_t got =
        descriptor_->read_at(bytes.data() + done, size - done, static_cast<off_t>(start_ + offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail_with_errno();
    if (got == 0) fail_truncated(offset + size);
    done += got;
  }
  return bytes;
}

std::vector<std::byte> File::read_start(std::size_t size) const {
  std::vector<std::byte> start = read(0, std::min<std::uint64_t>(size_, size));
  if (!start.empty() && std::memcmp(start.data(), kMagic.data(), std::min(start.size(), kMagic.size())) != 0)
    throw ReadError(path(), "is not a whyhang trace; give the folder that WHYHANG_DIR or -o named");
  if (start.size() < sizeof(Header)) fail_truncated(kHeaderBytes);
  std::array<std::uint32_t, 2> versions{};
  std::memcpy(versions.data(), &start[offsetof(Header, version)], sizeof versions);
  const auto [version, oldest_reader] = versions;
  if (oldest_reader > kVersion) {
    throw ReadError(path(), "needs a reader of trace format " + std::to_string(oldest_reader) + " and this one reads " +
                                std::to_string(kVersion) + "; upgrade whyhang");
  }
  if (version < kFirstReleasedVersion) {
    throw ReadError(path(),
                    "is of trace format " + std::to_string(version) + ", which no release wrote; record the job again");
  }
  return start;
}

Header File::header() const {
  Header header{};
  std::memcpy(&header, read_start(sizeof header).data(), sizeof header);
  if (header.tables_offset < sizeof(Header) || header.record_bytes < kMinRecordBytes || header.record_bytes % 8 != 0 ||
      !std::has_single_bit(header.ring_records) || header.tables_used > header.tables_bytes ||
      std::uint64_t{header.tables_offset} + header.tables_bytes > header.ring_offset) {
    fail_damaged("header");
  }
  if (size_ < header.file_bytes()) fail_truncated(header.file_bytes());
  if (header.is_in_exec != 0 && header.state == ProcessState::recording && !is_locked())
    header.state = ProcessState::exited;
  return header;
}

void File::fail_damaged(const std::string& where) const {
  throw ReadError(path(), "is damaged in its " + where + "; copy it again");
}

void File::fail_with_errno() const {
  throw ReadError(path(),
                  std::string("cannot be read: ") + std::strerror(errno) + "; check the path and its permissions");
}

void File::fail_truncated(std::uint64_t expected) const {
  throw ReadError(
      path(), "is truncated (" + std::to_string(size_) + " of " + std::to_string(expected) + " bytes); copy it again");
}

}  // namespace whyhang::trace
