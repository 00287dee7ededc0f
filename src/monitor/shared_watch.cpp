// The lease is a file: "HOLDER RENEWALS PAUSE_MS DIGEST" and the invocations that it covers, with that digest. It has
// lapsed once it has not changed for some pauses, by the reader's own clock. If two take it at once, the later write
// stands.
#include "monitor/shared_watch.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "analyzer/ingest/io/cursor.h"
#include "trace/hash.h"
#include "trace/private_files.h"

namespace whyhang {
namespace {

std::filesystem::path marker_of(const std::filesystem::path& trace, std::string_view what) {
  return trace.parent_path() / fmt::format(".{}.{}", trace.stem().string(), what);
}

constexpr off_t kLargestFile = 256 << 20;

std::optional<std::string> read_hidden_file(const std::filesystem::path& path, off_t most_bytes = kLargestFile) {
  const trace::Descriptor file = trace::FilePlace(path.c_str()).open(O_RDONLY);
  if (!file) return std::nullopt;
  std::string text(std::clamp<off_t>(lseek(file.get(), 0, SEEK_END), 0, most_bytes), '\0');
  text.resize(std::max<ssize_t>(file.read_at(text.data(), text.size()), 0));
  return text;
}

}  // namespace

void leave_message(const std::filesystem::path& directory, std::string_view invocation, std::string_view kind,
                   std::string_view text) {
  const std::filesystem::path path = directory / fmt::format(".{}.{}", invocation, kind);
  if (invocation.find('/') != std::string_view::npos) return;  // a trace may name any invocation
  trace::FilePlace(path.c_str()).replace([&](const trace::Descriptor& file) {
    return file.write_at(text.data(), text.size());
  });
}

std::optional<std::string> read_message(const std::filesystem::path& directory, std::string_view invocation,
                                        std::string_view kind) {
  return read_hidden_file(directory / fmt::format(".{}.{}", invocation, kind));
}

bool claim_to_tell(const std::filesystem::path& trace, std::string_view what) {
  const std::filesystem::path marker = marker_of(trace, what);
  if (trace::FilePlace(marker.c_str()).open(O_WRONLY | O_CREAT | O_EXCL)) return true;
  return errno != EEXIST || !is_claimed(trace, what);
}

void withdraw_claim(const std::filesystem::path& trace, std::string_view what) {
  trace::FilePlace(marker_of(trace, what).c_str()).remove();
}

bool is_claimed(const std::filesystem::path& trace, std::string_view what) {
  std::error_code error;
  return is_regular_file(symlink_status(marker_of(trace, what), error));
}

// The list of a large job is long, and seldom changes.
std::string WatchLease::read() const {
  constexpr off_t kBytesOfTheStart = 128;
  return read_hidden_file(path_, kBytesOfTheStart).value_or("");
}

bool WatchLease::is_covered() {
  constexpr std::chrono::seconds kShortestLease{5};
  constexpr std::uint64_t kLongestPauseMs = 600'000;
  constexpr int kPausesOfALease = 3;
  const auto now = std::chrono::steady_clock::now();
  const std::string text = read();
  if (std::exchange(last_text_, text) != text) last_change_ = now;
  Cursor fields(text);
  fields.word();
  fields.word();
  const std::chrono::milliseconds pause(std::min(fields.number().value_or(0), kLongestPauseMs));
  is_free_ = text.empty() || is_own(text) || now - last_change_ > kShortestLease + (kPausesOfALease * pause);
  if (is_free_) return false;
  if (const std::string digest(fields.word()); std::exchange(digest_of_list_, digest) != digest)
    is_listed_ = Cursor(read_hidden_file(path_).value_or("")).has(invocation_);
  return is_listed_;
}

void WatchLease::offer(const std::set<std::string>& invocations, std::chrono::milliseconds next_read) {
  if (!is_free_ || invocations.size() < 2) return;
  const std::string list = fmt::format("{}", fmt::join(invocations, " "));
  const std::string text = fmt::format("{} {} {} {:x} {}\n", invocation_, ++renewals_, next_read.count(),
                                       trace::Hash().add(list).value(), list);
  trace::FilePlace(path_.c_str())
      .replace([&](const trace::Descriptor& file) { return file.write_at(text.data(), text.size()); },
               "." + invocation_);
}

void WatchLease::release() {
  if (renewals_ > 0 && is_own(read())) trace::FilePlace(path_.c_str()).remove();
}

}  // namespace whyhang
