#include "cli/rescue.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "trace/reader.h"

namespace whyhang::cli {
namespace {

namespace fs = std::filesystem;

// Without a live path it reads as the trace of a process that has ended, on any host.
void rescue_live_trace(const fs::path& snapshot) {
  const fs::path live_path(trace::text_of(trace::read_header(snapshot).live_path));
  if (live_path.filename() != snapshot.filename() || live_path == snapshot) return;
  const trace::Trace live(live_path);
  if (live.locked_by_writer()) return;
  const std::string bytes = live.excerpt(live.records(), "");
  const std::string draft = snapshot.string() + ".part";
  unlink(draft.c_str());  // the rank may have died in the middle of a snapshot
  const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) return;
  const bool is_whole = write(file, bytes.data(), bytes.size()) == std::ssize(bytes);
  const bool is_safe = close(file) == 0 && is_whole && rename(draft.c_str(), snapshot.c_str()) == 0;
  unlink(is_safe ? live_path.c_str() : draft.c_str());
}

}  // namespace

void record_own_kill(const JobFiles& files, std::string_view invocation) {
  for (const fs::path& path : files) {
    const int file = open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (file < 0) continue;
    trace::Header header{};
    const trace::Obituary obituary{.signal = SIGKILL, .sent_by_parent = 1};
    if (pread(file, &header, sizeof header, 0) == sizeof header && trace::text_of(header.invocation) == invocation &&
        header.state == trace::ProcessState::recording && header.obituary.signal == 0) {
      [[maybe_unused]] const ssize_t written =
          pwrite(file, &obituary, sizeof obituary, offsetof(trace::Header, obituary));
    }
    close(file);
  }
}

void rescue_live_traces(const Job& job, const JobFiles& files) {
  char host[sizeof(trace::Header::host)]{};
  gethostname(host, sizeof host - 1);
  for (std::size_t index = 0; files.size() == job.processes.size() && index < files.size(); ++index) {
    if (job.processes[index].life != Life::dead || job.processes[index].host != host) continue;
    try {
      rescue_live_trace(files[index]);
    } catch (const trace::ReadError&) {  // NOLINT(bugprone-empty-catch): the snapshot stays
    }
  }
}

}  // namespace whyhang::cli
