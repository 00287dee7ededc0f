#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "trace/private_files.h"

namespace whyhang::cli::selftest {

// A private temporary folder that holds the jobs' source. If this process is killed, the fork servers remove it.
class Workspace {
 public:
  // The results go into a new folder in `kept`, unless that is empty. Throws UsageError.
  explicit Workspace(const std::filesystem::path& kept);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  const std::filesystem::path& path() const { return path_; }
  const std::filesystem::path& results() const { return results_; }
  bool keeps_results() const { return results_ != path_; }

 private:
  std::filesystem::path results_;
  std::filesystem::path path_;
  trace::Descriptor lifeline_;
};

// Throws UsageError.
void write_file(const std::filesystem::path& path, std::string_view text);
// Empty if that is no line of a job's.
std::string line_of_job(const std::filesystem::path& file, std::size_t number);

}  // namespace whyhang::cli::selftest
