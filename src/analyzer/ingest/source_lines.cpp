#include "analyzer/ingest/source_lines.h"

#include <sys/stat.h>

#include <fstream>

namespace whyhang {
namespace {

constexpr std::size_t kLongestQuote = 120;
constexpr off_t kLargestSourceFile = 16 << 20;

// Python ends a line at LF, CR or both.
std::string read_line(const std::string& file, std::uint32_t number) {
  std::ifstream stream(file);
  std::string line;
  std::uint32_t current = 1;
  for (char next = 0; current <= number && stream.get(next);) {
    if (next == '\r' && stream.peek() == '\n') continue;
    if (next == '\r' || next == '\n') {
      ++current;
    } else if (current == number) {
      line += next;
    }
  }
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
  line.erase(0, line.find_first_not_of(" \t"));
  line.erase(line.find_last_not_of(" \t") + 1);
  return line.size() <= kLongestQuote ? line : line.substr(0, kLongestQuote) + "...";
}

}  // namespace

void quote_source(Finding& finding, std::uint64_t job_started_unix_time_ns) {
  for (Location& location : finding.locations) {
    struct stat status{};
    if (stat(location.file.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size > kLargestSourceFile)
      continue;
    const std::uint64_t changed = (status.st_mtim.tv_sec * 1'000'000'000ULL) + status.st_mtim.tv_nsec;
    if (changed <= job_started_unix_time_ns) location.source = read_line(location.file, location.line);
  }
}

}  // namespace whyhang
