#include "monitor/live_traces.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <set>
#include <thread>

#include "trace/private_files.h"
#include "trace/snapshots/round.h"

namespace whyhang {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kAnswerPause{50};
constexpr int kAnswerChecks = 40;

// False if no living writer holds it here.
bool ask_writer(const fs::path& live) {
  const trace::Descriptor file = trace::FilePlace(live.c_str()).open(O_RDWR);
  struct flock lock{};
  lock.l_type = F_RDLCK;
  const std::uint8_t yes = 1;
  return fcntl(file.get(), F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK &&
         file.write_at(&yes, 1, offsetof(trace::Header, wants_native_stacks));
}

}  // namespace

std::string own_host() {
  std::array<char, sizeof(trace::Header::host)> host{};
  gethostname(host.data(), host.size() - 1);
  return host.data();
}

void record_own_kill(const Job& job, const JobFiles& files, std::string_view invocation) {
  for (std::size_t index = 0; files.size() == job.processes.size() && index < files.size(); ++index) {
    const Process& process = job.processes[index];
    if (process.is_summary || (process.life != Life::running && process.life != Life::stopped)) continue;
    // Afterwards nothing else would show which ranks had been stopped before.
    const trace::Termination termination{
        .signal = SIGKILL, .sent_by_parent = trace::kSentByWhyhang, .was_stopped = process.life == Life::stopped};
    const fs::path live = files[index].host() != nullptr ? files[index].live_file() : files[index].file();
    const trace::Descriptor file = trace::FilePlace(live.c_str()).open(O_RDWR);
    trace::Header header{};
    if (file.read_at(&header, sizeof header) == sizeof header && trace::text_of(header.invocation) == invocation &&
        header.state == trace::ProcessState::recording && header.termination.signal == 0)
      file.write_at(&termination, sizeof termination, offsetof(trace::Header, termination));
  }
}

void rescue_live_traces(const Job& job, const JobFiles& files) {
  const std::string host = own_host();
  for (std::size_t index = 0; files.size() == job.processes.size() && index < files.size(); ++index) {
    const Process& process = job.processes[index];
    if (files[index].host() == nullptr || process.life != Life::dead || process.host != host) continue;
    const fs::path live = files[index].live_file();
    if (std::error_code error; exists(live, error))
      trace::save_ended_traces(live.parent_path().c_str(), files[index].file().parent_path().native());
  }
}

bool is_own_host_calm(const fs::path& trace_folder) {
  constexpr std::uint64_t kLongestRoundNs = 5'000'000'000;
  const std::string name = trace::name_live_folder(fs::absolute(trace_folder).native(), own_host());
  const std::uint64_t now = trace::monotonic_ns();
  for (const fs::path& parent : {fs::path(trace::kTemporarySetting.read()), fs::path(trace::kFolderInMemory)}) {
    const trace::HostState state = trace::LiveFolder((parent / name).c_str()).read_state();
    if (state.round_ns + kLongestRoundNs > now) return now > state.trouble_ns + (2 * trace::kHealthyBeatPeriodNs);
  }
  return false;
}

bool ask_for_native_stacks(const Finding& finding, std::span<const JobFiles> jobs) {
  if (finding.code != Code::rank_stuck && finding.stacks.empty()) return false;
  std::vector<fs::path> asked;
  try {
    for (const JobFiles& files : jobs) {
      for (const TraceLocation& location : files) {
        const trace::Header header = location.header();
        if (header.rank != trace::kNoRank && !finding.culprit_ranks.contains(GlobalRank{header.rank})) continue;
        if (fs::path live = location.live_file(); ask_writer(live)) asked.push_back(std::move(live));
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
