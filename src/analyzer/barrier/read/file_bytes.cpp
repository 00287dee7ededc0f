#include "analyzer/barrier/read/file_bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "analyzer/barrier/ir/request.h"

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

}  // namespace whyhang::barrier
