// The lease is a file: "HOLDER RENEWALS PAUSE_MS" and the invocations that it covers. It has lapsed once it has not
// changed for some pauses, by the reader's own clock. If two take it at once, the later write stands.
#include "cli/shared_watch.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <utility>

#include "analyzer/ingest/cursor.h"

namespace whyhang::cli {

bool claim_to_tell(const std::filesystem::path& trace, std::string_view what) {
  const std::filesystem::path marker = trace.parent_path() / fmt::format(".{}.{}", trace.stem().string(), what);
  const int file = open(marker.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) return errno != EEXIST;
  close(file);
  return true;
}

std::string WatchLease::read() const {
  std::string text;
  std::getline(std::ifstream(path_), text);
  return text;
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
  return !is_free_ && fields.has(invocation_);
}

void WatchLease::offer(const std::set<std::string>& invocations, std::chrono::milliseconds next_read) {
  if (!is_free_ || invocations.size() < 2) return;
  const std::string draft = fmt::format("{}.{}", path_.string(), invocation_);
  std::ofstream file(draft);
  file << fmt::format("{} {} {} {}\n", invocation_, ++renewals_, next_read.count(), fmt::join(invocations, " "));
  file.close();
  if (!file || rename(draft.c_str(), path_.c_str()) != 0) unlink(draft.c_str());
}

void WatchLease::release() {
  if (renewals_ > 0 && is_own(read())) unlink(path_.c_str());
}

}  // namespace whyhang::cli
