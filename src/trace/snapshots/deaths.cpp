#include "trace/snapshots/deaths.h"

#include <array>
#include <charconv>
#include <csignal>
#include <string>
#include <string_view>

#include "trace/snapshots/host_file_writer.h"
#include "trace/snapshots/round.h"
#include "trace/termination.h"

namespace whyhang::trace {
namespace {

// Longer than a large process takes to die, and shorter than launchers wait before they send SIGKILL.
constexpr std::uint64_t kSilenceBeforeDeathNs = 20'000'000'000;

struct Death {
  pid_t parent;
  pid_t child;
  int signal;
  bool sent_by_parent;
  std::string_view host;

  bool is_of(const Header& header) const {
    return header.magic == kMagic && header.pid == static_cast<std::uint32_t>(child) &&
           header.parent_pid == static_cast<std::uint32_t>(parent) && text_of(header.host) == host &&
           header.termination.signal == 0;
  }
  Termination termination_for(const Header& header) const {
    return {static_cast<std::uint8_t>(signal), sent_by_parent,
            signal == SIGKILL && !sent_by_parent && count_oom_kills() > header.oom_kills,
            sent_by_parent && monotonic_ns() > header.heartbeat_ns + kSilenceBeforeDeathNs};
  }
};

bool annotate_trace(int folder, const char* name, const Death& death, Header& header) {
  const Descriptor file = Descriptor::open_at(folder, name, O_RDWR | O_NOFOLLOW | O_NONBLOCK);
  if (file.read_at(&header, sizeof header) != sizeof header || !death.is_of(header)) return false;
  const Termination termination = death.termination_for(header);
  return file.write_at(&termination, sizeof termination, offsetof(Header, termination));
}

std::optional<std::size_t> find_slot(HostFileWriter& file, const Death& death, Header& header) {
  const std::span processes = file.processes();
  for (std::size_t slot = processes.size(); slot-- > 0;) {
    processes[slot].unpack(header);
    if (death.is_of(header)) return slot;
  }
  return std::nullopt;
}

// Another rank may have made the last snapshot already, or be about to.
bool annotate_host_file(std::string_view directory, std::string_view name, const Death& death, Header& header) {
  Arena arena;
  std::pmr::string path(directory, arena.resource());
  path.append("/").append(name);
  if (HostFileWriter file(path.c_str(), arena); !find_slot(file, death, header)) return false;

  const std::pmr::string live_path(text_of(header.live_path), arena.resource());
  const std::pmr::string live_folder(std::string_view(live_path).substr(0, live_path.rfind('/')), arena.resource());
  LiveFolder folder(live_folder.c_str());
  const bool is_locked = folder.lock_soon() == LiveFolder::Lock::taken;
  Header live{};
  const bool is_live = annotate_trace(folder.open().get(), &live_path[live_path.rfind('/') + 1], death, live);
  if (is_live && is_locked) make_round(folder, directory, {}, monotonic_ns());
  if (HostFileWriter file(path.c_str(), arena); const auto slot = find_slot(file, death, live)) {
    const bool is_last_snapshot = file.conditions()[*slot].is_final;
    if (is_last_snapshot) file.set_termination(*slot, death.termination_for(live));
  }
  if (is_locked) folder.unlock();
  return true;
}

}  // namespace

std::optional<std::uint64_t> write_termination(const char* directory, pid_t parent, pid_t child, int signal,
                                               bool sent_by_parent) {
  const Descriptor folder = Descriptor::open(directory, O_RDONLY | O_DIRECTORY);
  if (!folder) return std::nullopt;
  std::array<char, 16> digits{'-'};
  char* end = std::to_chars(digits.begin() + 1, digits.end() - 1, child).ptr;
  *end++ = '-';
  const std::string_view infix(digits.data(), end);
  std::array<char, sizeof(Header::host)> host{};
  gethostname(host.data(), host.size() - 1);
  const Death death{parent, child, signal, sent_by_parent, host.data()};

  std::optional<std::uint64_t> job;
  Header header{};
  try {
    for_each_name(folder, [&](const char* entry) {
      const std::string_view name = entry;
      if (!name.ends_with(kExtension)) return;
      if (is_host_file_of(name, death.host)
              ? annotate_host_file(directory, name, death, header)
              : name.find(infix) != std::string_view::npos && annotate_trace(folder.get(), entry, death, header))
        job = key_of_job(header);
    });
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the trace then does not say how it ended
  }
  return job;
}

}  // namespace whyhang::trace
