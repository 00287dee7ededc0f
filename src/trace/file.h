// An open trace or host file, or one snapshot within a host file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "trace/format.h"

namespace whyhang::trace {

// what() is one line that names the file, the cause and the remedy.
struct ReadError : std::runtime_error {
  ReadError(const std::filesystem::path& path, const std::string& what_is_wrong)
      : std::runtime_error(path.string() + " " + what_is_wrong), problem(what_is_wrong) {}

  std::string problem;  // what() without the name
};

// Everything here throws ReadError. The path must outlive it.
class File {
 public:
  explicit File(const std::filesystem::path& path);
  File part(std::uint64_t offset, std::uint64_t bytes) const;

  const std::filesystem::path& path() const { return *path_; }
  std::uint64_t size() const { return size_; }
  // By the clock of its file system.
  std::uint64_t modified_unix_time() const { return modified_; }
  bool is_locked() const;

  std::vector<std::byte> read(std::uint64_t offset, std::uint64_t size) const;
  // As much of that as it has. Its format is checked to be one that can be read.
  std::vector<std::byte> read_start(std::size_t size) const;
  Header header() const;

  [[noreturn]] void fail_damaged(const std::string& where) const;

 private:
  [[noreturn]] void fail_with_errno() const;
  [[noreturn]] void fail_truncated(std::uint64_t expected) const;

  const std::filesystem::path* path_;
  std::shared_ptr<class Descriptor> descriptor_;
  std::uint64_t start_ = 0;
  std::uint64_t size_ = 0;
  std::uint64_t modified_ = 0;
};

}  // namespace whyhang::trace
