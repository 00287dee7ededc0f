#include "report/repository.h"

namespace whyhang {

namespace fs = std::filesystem;

Repository::Repository() {
  std::error_code error;
  top_ = fs::current_path(error);
  for (fs::path folder = top_; folder.has_relative_path(); folder = folder.parent_path()) {
    if (!fs::exists(folder / ".git", error)) continue;
    top_ = std::move(folder);
    return;
  }
}

std::optional<std::string> Repository::path_of(const std::string& file) const {
  std::error_code error;
  const fs::path absolute = fs::absolute(file, error);
  for (const fs::path& path : {absolute.lexically_normal(), fs::weakly_canonical(absolute, error)}) {
    const fs::path relative = path.lexically_relative(top_);
    if (!relative.empty() && *relative.begin() != "..") return relative.string();
  }
  return std::nullopt;
}

const Location* Repository::primary_location(const Finding& finding) const {
  const Location* outside = nullptr;
  for (const Location& location : finding.locations) {
    if (location.file.empty()) continue;
    if (path_of(location.file)) return &location;
    if (outside == nullptr) outside = &location;
  }
  return outside;
}

}  // namespace whyhang
