#include "analyzer/source/source_lines.h"

#include <sys/stat.h>

#include <fstream>
#include <map>
#include <mutex>
#include <optional>

namespace whyhang {
namespace {

constexpr std::size_t kLongestQuote = 120;
constexpr off_t kLargestSourceFile = 16 << 20;
constexpr off_t kMaxKeptSourceBytes = 2 * kLargestSourceFile;

struct FileVersion {
  std::string path;
  ino_t inode;
  std::uint64_t modified_unix_time_ns;
  off_t bytes;

  auto operator<=>(const FileVersion&) const = default;
};

std::optional<FileVersion> unchanged_version_of(const std::string& file, std::uint64_t since_unix_time_ns) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  const std::uint64_t modified = (status.st_mtim.tv_sec * 1'000'000'000ULL) + status.st_mtim.tv_nsec;
  if (modified > since_unix_time_ns) return std::nullopt;
  return FileVersion{file, status.st_ino, modified, status.st_size};
}

// No further than its size, since some of the kernel's files have none and never end.
std::string text_of_file(const FileVersion& version) {
  std::string text(version.bytes, '\0');
  text.resize(std::ifstream(version.path).read(text.data(), version.bytes).gcount());
  return text;
}

}  // namespace

// Python ends a line at LF, CR or both.
SourceFile::SourceFile(std::string text) : text_(std::move(text)) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  starts_.push_back(text_.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
  for (std::uint32_t index = 0; index < text_.size(); ++index) {
    if (text_[index] == '\n' || (text_[index] == '\r' && text_[index + 1] != '\n')) starts_.push_back(index + 1);
  }
}

std::string_view SourceFile::line(std::uint32_t number) const {
  if (!has_line(number)) return {};
  const std::string_view rest = std::string_view(text_).substr(starts_[number - 1]);
  return rest.substr(0, rest.find_first_of("\r\n"));
}

std::shared_ptr<const SourceFile> read_source(const std::string& file, std::uint64_t job_started_unix_time_ns) {
  constexpr std::size_t kMaxKeptFiles = 256;
  static std::mutex mutex;
  static std::map<FileVersion, std::shared_ptr<const SourceFile>> kept;
  static off_t kept_bytes = 0;

  const std::optional<FileVersion> version = unchanged_version_of(file, job_started_unix_time_ns);
  if (!version || version->bytes > kLargestSourceFile) return std::make_shared<SourceFile>();
  const std::lock_guard lock(mutex);
  if (const auto found = kept.find(*version); found != kept.end()) return found->second;
  kept_bytes += version->bytes;
  if (kept_bytes > kMaxKeptSourceBytes || kept.size() == kMaxKeptFiles) {
    kept.clear();
    kept_bytes = version->bytes;
  }
  return kept[*version] = std::make_shared<SourceFile>(text_of_file(*version));
}

bool is_unchanged_file(const std::string& file, std::uint64_t since_unix_time_ns) {
  return unchanged_version_of(file, since_unix_time_ns).has_value();
}

void quote_source(Finding& finding, std::uint64_t job_started_unix_time_ns, const std::string& root_folder) {
  for (Location& location : finding.locations) {
    const std::shared_ptr<const SourceFile> source = read_source(root_folder + location.file, job_started_unix_time_ns);
    if (!source->has_line(location.line)) continue;
    std::string line(source->line(location.line));
    line.erase(0, line.find_first_not_of(" \t"));
    line.erase(line.find_last_not_of(" \t") + 1);
    location.source = line.size() <= kLongestQuote ? line : line.substr(0, kLongestQuote) + "...";
  }
}

}  // namespace whyhang
