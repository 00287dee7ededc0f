// CI systems place a finding by its path within the repository, wherever in it the command ran.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "analyzer/model/finding.h"

namespace whyhang {

class Repository {
 public:
  // The Git checkout that holds the current folder, or else that folder.
  Repository();

  const std::filesystem::path& top() const { return top_; }
  // None for a file outside it.
  std::optional<std::string> path_of(const std::string& file) const;
  // The first location within the repository, or else the first with a file. May be null.
  const Location* primary_location(const Finding& finding) const;

 private:
  std::filesystem::path top_;
};

}  // namespace whyhang
