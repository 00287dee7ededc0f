#include "trace/termination.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <csignal>
#include <ctime>
#include <optional>
#include <string_view>

#include "trace/format.h"
#include "trace/private_files.h"

namespace whyhang::trace {
namespace {

// Longer than a large process takes to die, and shorter than launchers wait before they send SIGKILL.
constexpr std::uint64_t kSilenceBeforeDeathNs = 20'000'000'000;

struct Death {
  pid_t parent;
  pid_t child;
  int signal;
  bool sent_by_parent;
};

// If the trace is that child's. One header serves all, since the job's thread may have little stack.
bool annotate(int folder, const char* name, const Death& death, Header& header) {
  const Descriptor file = Descriptor::open_at(folder, name, O_RDWR | O_NOFOLLOW | O_NONBLOCK);
  std::array<char, sizeof header.host> host{};
  gethostname(host.data(), host.size() - 1);
  const bool is_its = file.read_at(&header, sizeof header) == sizeof header && header.magic == kMagic &&
                      header.pid == static_cast<std::uint32_t>(death.child) &&
                      header.parent_pid == static_cast<std::uint32_t>(death.parent) &&
                      text_of(header.host) == host.data() && header.termination.signal == 0;
  if (!is_its) return false;
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const Termination termination{
      static_cast<std::uint8_t>(death.signal), death.sent_by_parent,
      death.signal == SIGKILL && !death.sent_by_parent && count_oom_kills() > header.oom_kills,
      death.sent_by_parent && now.tv_sec * 1'000'000'000ULL > header.heartbeat_ns + kSilenceBeforeDeathNs};
  return file.write_at(&termination, sizeof termination, offsetof(Header, termination));
}

}  // namespace

std::uint32_t count_oom_kills() {
  constexpr std::string_view kLabel = "\noom_kill ";
  constexpr std::size_t kLongestLine = 32;
  const Descriptor file = Descriptor::open("/proc/vmstat", O_RDONLY);
  std::array<char, 1024> buffer{};
  std::uint32_t count = 0;
  // Each piece begins with the end of the one before.
  for (ssize_t size = 0;
       (size = syscall(SYS_read, file.get(), &buffer[kLongestLine], buffer.size() - kLongestLine)) > 0;) {
    const std::string_view text(buffer.data(), kLongestLine + size);
    if (const std::size_t place = text.find(kLabel); place != std::string_view::npos)
      std::from_chars(text.begin() + place + kLabel.size(), text.end(), count);
    std::memmove(buffer.data(), &buffer[size], kLongestLine);
  }
  return count;
}

std::optional<std::uint64_t> write_termination(const char* directory, pid_t parent, pid_t child, int signal,
                                               bool sent_by_parent) {
  const Descriptor folder = Descriptor::open(directory, O_RDONLY | O_DIRECTORY);
  if (!folder) return std::nullopt;
  std::array<char, 16> digits{'-'};
  char* end = std::to_chars(digits.begin() + 1, digits.end() - 1, child).ptr;
  *end++ = '-';
  const std::string_view infix(digits.data(), end);
  const Death death{parent, child, signal, sent_by_parent};

  std::optional<std::uint64_t> job;
  Header header{};
  for_each_name(folder, [&](const char* entry) {
    const std::string_view name = entry;
    if (!name.ends_with(kExtension) || name.find(infix) == std::string_view::npos) return;
    if (!annotate(folder.get(), entry, death, header)) return;
    job = key_of_job(header);
    if (text_of(header.live_path).ends_with(name)) annotate(AT_FDCWD, header.live_path, death, header);
  });
  return job;
}

}  // namespace whyhang::trace
