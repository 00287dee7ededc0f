#include "monitor/rescue.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "trace/private_files.h"
#include "trace/reader.h"

namespace whyhang {
namespace {

namespace fs = std::filesystem;

// Without a live path it reads as the trace of a process that has ended, on any host.
void rescue_live_trace(const fs::path& snapshot) {
  const fs::path live_path = trace::live_file_behind(snapshot, trace::read_header(snapshot));
  if (live_path.empty()) return;
  const trace::Trace live(live_path);
  if (live.locked_by_writer()) return;
  const std::string bytes = live.excerpt(live.records(), "");
  const auto fill = [&](const trace::Descriptor& file) { return file.write_at(bytes.data(), bytes.size()); };
  if (trace::FilePlace(snapshot.c_str()).replace(fill)) trace::FilePlace(live_path.c_str()).remove();
}

}  // namespace

void record_own_kill(const JobFiles& files, std::string_view invocation, bool were_stopped) {
  for (const fs::path& path : files) {
    const trace::Descriptor file = trace::FilePlace(path.c_str()).open(O_RDWR);
    trace::Header header{};
    trace::Termination termination{.signal = SIGKILL, .sent_by_parent = 1};
    termination.was_stopped = were_stopped ? 1 : 0;
    if (file.read_at(&header, sizeof header) == sizeof header && trace::text_of(header.invocation) == invocation &&
        header.state == trace::ProcessState::recording && header.termination.signal == 0) {
      file.write_at(&termination, sizeof termination, offsetof(trace::Header, termination));
    }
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

}  // namespace whyhang
