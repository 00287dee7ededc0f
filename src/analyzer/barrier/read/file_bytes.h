#pragma once

#include <filesystem>
#include <string>
#include <string_view>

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

}  // namespace whyhang::barrier
