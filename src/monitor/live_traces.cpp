#include "monitor/live_traces.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>

#include "trace/private_files.h"
#include "trace/reader.h"

namespace whyhang {
namespace {

namespace fs = std::filesystem;

// Without a live path it reads as the trace of a process that has ended, on any machine.
void rescue_live_trace(const fs::path& snapshot) {
  const fs::path live_path = trace::live_file_behind(snapshot, trace::read_header(snapshot));
  if (live_path.empty()) return;
  const trace::Trace live(live_path);
  if (live.locked_by_writer()) return;
  const std::string bytes = live.excerpt(live.records(), "");
  const auto fill = [&](const trace::Descriptor& file) { return file.write_at(bytes.data(), bytes.size()); };
  if (trace::FilePlace(snapshot.c_str()).replace(fill)) trace::FilePlace(live_path.c_str()).remove();
}

constexpr std::chrono::milliseconds kAnswerPause{50};
constexpr int kAnswerChecks = 40;

// Returns the live file, or an empty path if no living writer holds it here.
fs::path ask_writer(const fs::path& path, const trace::Header& header) {
  const fs::path live_path = trace::live_file_behind(path, header);
  const fs::path& live = live_path.empty() ? path : live_path;
  const trace::Descriptor file = trace::FilePlace(live.c_str()).open(O_RDWR);
  struct flock lock{};
  lock.l_type = F_RDLCK;
  const std::uint8_t yes = 1;
  const bool asked = fcntl(file.get(), F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK &&
                     file.write_at(&yes, 1, offsetof(trace::Header, wants_native_stacks));
  return asked ? live : fs::path();
}

}  // namespace

std::string own_host() {
  std::array<char, sizeof(trace::Header::host)> host{};
  gethostname(host.data(), host.size() - 1);
  return host.data();
}

void record_own_kill(const Job& job, const JobFiles& files, std::string_view invocation) {
  for (std::size_t index = 0; files.size() == job.processes.size() && index < files.size(); ++index) {
    const Life life = job.processes[index].life;
    if (life != Life::running && life != Life::stopped) continue;
    // Afterwards nothing else would show which ranks had been stopped before.
    const trace::Termination termination{
        .signal = SIGKILL, .sent_by_parent = trace::kSentByWhyhang, .was_stopped = life == Life::stopped};
    trace::Header header{};
    const auto annotate = [&](const fs::path& path) {
      const trace::Descriptor file = trace::FilePlace(path.c_str()).open(O_RDWR);
      return file.read_at(&header, sizeof header) == sizeof header && trace::text_of(header.invocation) == invocation &&
             header.state == trace::ProcessState::recording && header.termination.signal == 0 &&
             file.write_at(&termination, sizeof termination, offsetof(trace::Header, termination));
    };
    if (annotate(files[index])) annotate(trace::live_file_behind(files[index], header));
  }
}

void rescue_live_traces(const Job& job, const JobFiles& files) {
  const std::string host = own_host();
  for (std::size_t index = 0; files.size() == job.processes.size() && index < files.size(); ++index) {
    if (job.processes[index].life != Life::dead || job.processes[index].host != host) continue;
    try {
      rescue_live_trace(files[index]);
    } catch (const trace::ReadError&) {  // NOLINT(bugprone-empty-catch): the snapshot stays
    }
  }
}

bool ask_for_native_stacks(const Finding& finding, std::span<const JobFiles> jobs) {
  if (finding.code != Code::rank_stuck && finding.stacks.empty()) return false;
  std::vector<fs::path> asked;
  try {
    for (const JobFiles& files : jobs) {
      for (const fs::path& path : files) {
        const trace::Header header = trace::read_header(path);
        if (header.rank != trace::kNoRank && !finding.culprit_ranks.contains(GlobalRank{header.rank})) continue;
        if (auto live = ask_writer(path, header); !live.empty()) asked.push_back(std::move(live));
      }
    }
    const auto is_busy = [](const fs::path& path) { return trace::read_header(path).wants_native_stacks != 0; };
    for (int check = 0; check < kAnswerChecks && std::ranges::any_of(asked, is_busy); ++check)
      std::this_thread::sleep_for(kAnswerPause);
  } catch (const trace::ReadError&) {
    return false;  // the verdict stands without them
  }
  return !asked.empty();
}

}  // namespace whyhang
