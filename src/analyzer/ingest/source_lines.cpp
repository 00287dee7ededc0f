#include "analyzer/ingest/source_lines.h"

#include <sys/stat.h>

#include <fstream>

namespace whyhang {
namespace {

constexpr std::size_t kLongestQuote = 120;
constexpr off_t kLargestSourceFile = 16 << 20;

}  // namespace

// Python ends a line at LF, CR or both.
std::vector<std::string> read_source(const std::string& file, std::uint64_t job_started_unix_time_ns) {
  if (!is_unchanged_file(file, job_started_unix_time_ns, kLargestSourceFile)) return {};
  std::ifstream stream(file);
  std::vector<std::string> lines(1);
  for (char next = 0; stream.get(next);) {
    if (next == '\r' && stream.peek() == '\n') continue;
    if (next == '\r' || next == '\n') {
      lines.emplace_back();
    } else {
      lines.back() += next;
    }
  }
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (lines.front().starts_with(kByteOrderMark)) lines.front().erase(0, kByteOrderMark.size());
  return lines;
}

bool is_unchanged_file(const std::string& file, std::uint64_t since_unix_time_ns, std::int64_t most_bytes) {
  struct stat status{};
  return stat(file.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_size <= most_bytes &&
         (status.st_mtim.tv_sec * 1'000'000'000ULL) + status.st_mtim.tv_nsec <= since_unix_time_ns;
}

void quote_source(Finding& finding, std::uint64_t job_started_unix_time_ns) {
  for (Location& location : finding.locations) {
    const std::vector<std::string> lines = read_source(location.file, job_started_unix_time_ns);
    if (location.line == 0 || location.line > lines.size()) continue;
    std::string line = lines[location.line - 1];
    line.erase(0, line.find_first_not_of(" \t"));
    line.erase(line.find_last_not_of(" \t") + 1);
    location.source = line.size() <= kLongestQuote ? line : line.substr(0, kLongestQuote) + "...";
  }
}

}  // namespace whyhang
