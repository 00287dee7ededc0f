#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/model/finding.h"

namespace whyhang {

class SourceFile {
 public:
  SourceFile() = default;
  explicit SourceFile(std::string text);

  std::uint32_t lines() const { return static_cast<std::uint32_t>(starts_.size()); }
  bool has_line(std::uint32_t number) const { return number > 0 && number <= lines(); }
  // From one, and without its ending. Empty if there is no such line.
  std::string_view line(std::uint32_t number) const;

 private:
  std::string text_;
  std::vector<std::uint32_t> starts_;
};

// Fills in each location's source text. A file that changed after the job started is left out, since its lines may
// have moved.
void quote_source(Finding& finding, std::uint64_t job_started_unix_time_ns, const std::string& root_folder = "");

// No lines if the file is missing or has changed since then. Recent files are kept, since every rank names the same
// few.
std::shared_ptr<const SourceFile> read_source(const std::string& file, std::uint64_t job_started_unix_time_ns);
bool is_unchanged_file(const std::string& file, std::uint64_t since_unix_time_ns);

}  // namespace whyhang
