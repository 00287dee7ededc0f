#include "trace/obituary.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <csignal>
#include <ctime>
#include <optional>
#include <string_view>

#include "trace/format.h"

namespace whyhang::trace {
namespace {

// Longer than a large process takes to die, and shorter than launchers wait before they send SIGKILL.
constexpr std::uint64_t kSilenceBeforeDeathNs = 20'000'000'000;

struct Death {
  pid_t child;
  int signal;
  bool sent_by_parent;
};

// Returns the header, if the trace is that child's.
std::optional<Header> annotate(int folder, const char* name, const Death& death) {
  const int file = openat(folder, name, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return std::nullopt;
  Header header{};
  std::array<char, sizeof header.host> host{};
  gethostname(host.data(), host.size() - 1);
  bool is_its = pread(file, &header, sizeof header, 0) == sizeof header && header.magic == kMagic &&
                header.pid == static_cast<std::uint32_t>(death.child) &&
                header.parent_pid == static_cast<std::uint32_t>(getpid()) && text_of(header.host) == host.data() &&
                header.obituary.signal == 0;
  if (is_its) {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    const Obituary obituary{
        static_cast<std::uint8_t>(death.signal), death.sent_by_parent,
        death.signal == SIGKILL && !death.sent_by_parent && count_oom_kills() > header.oom_kills,
        death.sent_by_parent && now.tv_sec * 1'000'000'000ULL > header.heartbeat_ns + kSilenceBeforeDeathNs};
    is_its = pwrite(file, &obituary, sizeof obituary, offsetof(Header, obituary)) == sizeof obituary;
  }
  close(file);
  return is_its ? std::optional(header) : std::nullopt;
}

}  // namespace

std::uint32_t count_oom_kills() {
  const int file = open("/proc/vmstat", O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  std::array<char, 4096> buffer{};
  const ssize_t size = read(file, buffer.data(), buffer.size());
  close(file);
  constexpr std::string_view kLabel = "\noom_kill ";
  const std::string_view text(buffer.data(), size < 0 ? 0 : size);
  std::uint32_t count = 0;
  if (const std::size_t place = text.find(kLabel); place != std::string_view::npos)
    std::from_chars(text.begin() + place + kLabel.size(), text.end(), count);
  return count;
}

std::optional<Header> write_obituary(const char* directory, pid_t child, int signal, bool sent_by_parent) {
  const int folder = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return std::nullopt;
  std::array<char, 16> digits{'-'};
  char* end = std::to_chars(digits.begin() + 1, digits.end() - 1, child).ptr;
  *end++ = '-';
  const std::string_view infix(digits.data(), end);
  const Death death{child, signal, sent_by_parent};

  std::optional<Header> found;
  alignas(dirent64) std::array<char, 2048> entries{};
  for (long size = 0; (size = syscall(SYS_getdents64, folder, entries.data(), entries.size())) > 0;) {
    for (long offset = 0; offset < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&entries[offset]);
      offset += entry->d_reclen;
      const std::string_view name = entry->d_name;
      if (!name.ends_with(kExtension) || name.find(infix) == std::string_view::npos) continue;
      const std::optional<Header> header = annotate(folder, entry->d_name, death);
      if (header && text_of(header->live_path).ends_with(name)) annotate(AT_FDCWD, header->live_path, death);
      if (header) found = header;
    }
  }
  close(folder);
  return found;
}

}  // namespace whyhang::trace
