// How the library and the command open whatever they write. Nothing is created for others to read, or through a link
// that another user may have planted. None of this allocates, and a failure leaves its cause in errno.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstring>
#include <string_view>
#include <utility>

namespace whyhang::trace {

// The errno of a path that leads through a stranger's link.
inline constexpr int kStrangersLink = EXDEV;

inline const char* describe_file_error(int error) {
  return error == kStrangersLink ? "the path leads through another user's link" : std::strerror(error);
}

// Some libraries wrap open, close, read and write, and keep state by the descriptor's number. Our threads have numbers
// of their own, which those would take for the job's. So these go straight to the kernel.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    const int error = errno;
    close();
    errno = error;
  }

  static Descriptor open_at(int folder, const char* name, unsigned flags, mode_t mode = 0) {
    return Descriptor(static_cast<int>(syscall(SYS_openat, folder, name, flags | O_CLOEXEC, mode)));
  }
  static Descriptor open(const char* path, unsigned flags, mode_t mode = 0) {
    return open_at(AT_FDCWD, path, flags, mode);
  }
  static Descriptor failure(int error) {
    errno = error;
    return Descriptor();
  }

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  // A network file system reports a failed write only here.
  bool close() { return number_ < 0 || syscall(SYS_close, release()) == 0; }
  ssize_t read_at(void* bytes, std::size_t size, off_t offset = 0) const {
    return syscall(SYS_pread64, number_, bytes, size, offset);
  }
  bool write_at(const void* bytes, std::size_t size, off_t offset = 0) const {
    errno = ENOSPC;  // what a short write means
    return syscall(SYS_pwrite64, number_, bytes, size, offset) == static_cast<ssize_t>(size);
  }

 private:
  int number_;
};

// Follows a path one name at a time, holding each folder open so that none can be swapped behind it.
class PathWalk {
 public:
  Descriptor open_folder(std::string_view path, bool creates) {
    return descend(Descriptor::open(path.starts_with('/') ? "/" : ".", kFolderFlags), path, creates);
  }

  // Below a folder that anyone can write to, only the user's and root's links count.
  bool trusts(const struct stat& link) const { return !is_exposed_ || link.st_uid == geteuid() || link.st_uid == 0; }

 private:
  static constexpr unsigned kFolderFlags = O_PATH | O_DIRECTORY | O_NOFOLLOW;
  static constexpr int kMaxLinks = 16;

  // NOLINTBEGIN(misc-no-recursion): as deep as kMaxLinks
  Descriptor descend(Descriptor folder, std::string_view path, bool creates) {
    for (struct stat status{}; folder && fstat(folder.get(), &status) == 0;) {
      is_exposed_ = is_exposed_ || (status.st_mode & S_IWOTH) != 0;
      path.remove_prefix(std::min(path.find_first_not_of('/'), path.size()));
      if (path.empty()) return folder;
      std::array<char, NAME_MAX + 2> name{};
      path.remove_prefix(path.copy(name.data(), std::min(path.find('/'), name.size() - 1)));
      // The folders on the way may be the job's too, so only the last is private.
      const mode_t mode = path.find_first_not_of('/') == std::string_view::npos ? 0700 : 0775;
      Descriptor next = Descriptor::open_at(folder.get(), name.data(), kFolderFlags);
      if (!next && errno == ENOENT && creates && (mkdirat(folder.get(), name.data(), mode) == 0 || errno == EEXIST))
        next = Descriptor::open_at(folder.get(), name.data(), kFolderFlags);
      folder = !next && errno == ENOTDIR ? follow_link(std::move(folder), name.data()) : std::move(next);
    }
    return Descriptor();
  }

  [[gnu::noinline]] Descriptor follow_link(Descriptor folder, const char* name) {
    const Descriptor link = Descriptor::open_at(folder.get(), name, O_PATH | O_NOFOLLOW);
    struct stat status{};
    if (fstat(link.get(), &status) != 0 || !S_ISLNK(status.st_mode)) return Descriptor::failure(ENOTDIR);
    if (!trusts(status)) return Descriptor::failure(kStrangersLink);
    if (++links_ > kMaxLinks) return Descriptor::failure(ELOOP);
    std::array<char, PATH_MAX> target{};
    if (readlinkat(link.get(), "", target.data(), target.size() - 1) < 0) return Descriptor();
    return descend(target[0] == '/' ? Descriptor::open("/", kFolderFlags) : std::move(folder), target.data(), false);
  }
  // NOLINTEND(misc-no-recursion)

  bool is_exposed_ = false;
  int links_ = 0;
};

// A name in a folder that has been reached safely. The path must outlive it.
class FilePlace {
 public:
  explicit FilePlace(const char* path, bool creates_folder = false)
      : name_(path + (std::string_view(path).rfind('/') + 1)),
        folder_(walk_.open_folder({path, name_}, creates_folder)),
        folder_error_(errno) {}

  // Only a regular file that has no other name.
  Descriptor open(unsigned flags) const { return open_private(name_, flags); }
  void remove() const { unlinkat(folder_.get(), name_, 0); }

  // Has `fill` write a new file, which takes the name only once it is whole. `fill` may release the descriptor.
  template <typename Fill>
  bool replace(const Fill& fill, std::string_view draft_suffix = ".part") const {
    std::array<char, NAME_MAX + 2> draft{};
    const std::size_t size = std::string_view(name_).copy(draft.data(), draft.size() - 1);
    draft_suffix.copy(&draft[size], draft.size() - 1 - size);
    unlinkat(folder_.get(), draft.data(), 0);  // a writer that was killed leaves one
    Descriptor file = open_private(draft.data(), O_RDWR | O_CREAT | O_EXCL);
    if (file && fill(file) && file.close() && renameat(folder_.get(), draft.data(), folder_.get(), name_) == 0)
      return true;
    const int error = errno;
    unlinkat(folder_.get(), draft.data(), 0);
    errno = error;
    return false;
  }

  // For output that the user names: it may be a device or the user's own link, and its mode follows the umask.
  Descriptor open_for_output() const {
    constexpr unsigned kFlags = O_WRONLY | O_CREAT | O_TRUNC;
    Descriptor file = open_in_folder(name_, kFlags | O_NOFOLLOW, 0666);
    struct stat link{};
    if (file || !folder_ || fstatat(folder_.get(), name_, &link, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISLNK(link.st_mode))
      return file;
    return walk_.trusts(link) ? open_in_folder(name_, kFlags, 0666) : Descriptor::failure(kStrangersLink);
  }

 private:
  // If stdout is closed, what the process prints must not land in the file.
  Descriptor open_in_folder(const char* name, unsigned flags, mode_t mode) const {
    if (!folder_) return Descriptor::failure(folder_error_);
    Descriptor file = Descriptor::open_at(folder_.get(), name, flags, mode);
    if (!file || file.get() > STDERR_FILENO) return file;
    return Descriptor(static_cast<int>(syscall(SYS_fcntl, file.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1)));
  }

  Descriptor open_private(const char* name, unsigned flags) const {
    Descriptor file = open_in_folder(name, flags | O_NOFOLLOW | O_NONBLOCK, 0600);
    struct stat status{};
    if (!file || fstat(file.get(), &status) != 0) return Descriptor();
    return S_ISREG(status.st_mode) && status.st_nlink <= 1 ? std::move(file) : Descriptor::failure(kStrangersLink);
  }

  PathWalk walk_;
  const char* name_;
  Descriptor folder_;
  int folder_error_;
};

// Unlike readdir, this is safe in a signal handler.
template <typename Visit>
void for_each_name(const Descriptor& folder, const Visit& visit) {
  alignas(dirent64) std::array<char, 1024> entries{};
  for (long size = 0; (size = syscall(SYS_getdents64, folder.get(), entries.data(), entries.size())) > 0;) {
    for (long offset = 0; offset < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&entries[offset]);
      offset += entry->d_reclen;
      visit(entry->d_name);
    }
  }
}

}  // namespace whyhang::trace
