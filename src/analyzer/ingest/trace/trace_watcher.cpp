#include "analyzer/ingest/trace/trace_watcher.h"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>

#include "analyzer/ingest/trace/communicators.h"
#include "analyzer/ingest/trace/process_trace.h"
#include "analyzer/ingest/trace/state_line.h"
#include "analyzer/model/parallel.h"

namespace whyhang {
namespace {

// Counters and digests tell of the rest, so the history of a wide job is read only in part.
constexpr std::uint64_t kRecordsOfAJob = 1 << 20;
constexpr std::uint64_t kMinRecordsOfARank = 64;

// On the writer's own host, the live file behind a snapshot is newer, and whole after a SIGKILL.
trace::Trace open_freshest(const std::filesystem::path& path, std::uint64_t wanted_records) {
  trace::Trace snapshot(path, wanted_records);
  const std::filesystem::path live_path = trace::live_file_behind(path, snapshot.header());
  if (live_path.empty()) return snapshot;
  try {
    return trace::Trace(live_path, wanted_records);
  } catch (const trace::ReadError&) {
    return snapshot;
  }
}

// The times are those of the folder's file system, so they are from one clock.
void note_silences(Job& job, const std::vector<std::uint64_t>& modified) {
  const std::uint64_t newest = modified.empty() ? 0 : std::ranges::max(modified);
  for (std::size_t index = 0; index < modified.size(); ++index)
    job.processes[index].unheard_for = static_cast<Seconds>(newest - modified[index]);
}

// All ranks of a job tick in the same read, so that their waits compare. A job that is read once has no tick.
std::optional<std::uint64_t> tick_if_due(PreviousRead& first) {
  constexpr std::chrono::seconds kPause{3};
  const auto now = std::chrono::steady_clock::now();
  if (first.heartbeat_ns == 0) first.last_tick = now;
  if (now - first.last_tick < kPause) return std::nullopt;
  first.last_tick = now;
  return first.ticks++;
}

}  // namespace

// Files are opened a batch at a time, so that only a few are in memory at once.
Job TraceWatcher::read(const JobFiles& files, const Options& options) {
  constexpr std::size_t kBatch = 64;
  const std::uint64_t wanted_records =
      std::max(kMinRecordsOfARank, kRecordsOfAJob / std::max<std::size_t>(files.size(), 1));
  const auto tick = files.empty() ? std::nullopt : tick_if_due(previous_reads_[files.front().native()]);
  Job job;
  std::vector<Membership> memberships;
  std::vector<std::uint64_t> modified;  // by process
  std::vector<TracedProcess> traced;
  for (std::size_t start = 0; start < files.size(); start += kBatch) {
    const std::span<const std::filesystem::path> batch =
        std::span(files).subspan(start, std::min(kBatch, files.size() - start));
    std::vector<std::optional<trace::Trace>> traces(batch.size());
    std::vector<std::string> problems(batch.size());
    std::vector<std::uint64_t> times(batch.size());
    for_each_in_parallel(batch.size(), [&](std::size_t index) {
      try {
        traces[index] = open_freshest(batch[index], wanted_records);
        if (struct stat status{}; stat(batch[index].c_str(), &status) == 0) times[index] = status.st_mtim.tv_sec;
      } catch (const trace::ReadError& error) {
        if (options.damaged == nullptr) throw;
        problems[index] = error.problem;
      }
    });
    for (std::size_t index = 0; index < batch.size(); ++index) {
      if (!traces[index]) {
        (*options.damaged)[batch[index]] = problems[index];
        continue;
      }
      const trace::Header& header = traces[index]->header();
      if (job.processes.empty()) job.started_unix_time_ns = header.started_unix_time_ns;
      job.attempt = std::max(job.attempt, header.attempt);
      job.has_restarts_left = job.has_restarts_left || header.has_restarts_left != 0;
      traced.push_back(describe_traced_process(header, traces[index]->all<trace::WorldEntry>()));
      PreviousRead& previous = previous_reads_[batch[index].native()];
      add_process(*traces[index], previous, tick, job, memberships);
      // A state line was printed of a rank that had been seen alive and waiting, so a second read shows no less.
      if (trace::text_of(header.live_path) == kLivePathOfAStalledRank) --previous.heartbeat_ns;
      modified.push_back(times[index]);
      saw_a_lock_ = saw_a_lock_ || traces[index]->locked_by_writer();
      job.processes.back().trace_folder = batch[index].parent_path();
    }
    if (options.show_progress) options.show_progress(start + batch.size(), files.size());
  }
  number_ranks(job, traced, memberships);
  join_communicators(memberships, job);
  complete_attached_calls(job);
  split_shared_channels(job);
  place_calls_on_queues(job);
  add_forming_communicators(job);
  note_background_work(job);
  note_silences(job, modified);
  return job;
}

bool TraceWatcher::has_news(const JobFiles& files) const {
  std::atomic<bool> found = saw_a_lock_;
  for_each_in_parallel(files.size(), [&](std::size_t index) {
    const auto previous = previous_reads_.find(files[index].native());
    try {
      if (!found && previous != previous_reads_.end() &&
          trace::read_header(files[index]).heartbeat_ns != previous->second.heartbeat_ns)
        found = true;
    } catch (const trace::ReadError&) {
      found = true;
    }
  });
  return found;
}

}  // namespace whyhang
