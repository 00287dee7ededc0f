#include "analyzer/ingest/trace/trace_watcher.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "analyzer/ingest/trace/communicators.h"
#include "analyzer/ingest/trace/state_line.h"
#include "analyzer/model/parallel.h"

namespace whyhang {
namespace {

// Counters and digests tell of the rest, so the history of a wide job is read only in part.
constexpr std::uint64_t kRecordsOfAJob = 1 << 20;
constexpr std::uint64_t kRecordsOfAWatchedJob = 1 << 18;  // it has seen the earlier ones go by
constexpr std::uint64_t kRecordsBesideSummaries = 1 << 17;
constexpr std::uint64_t kMinRecordsOfARank = 64;

// The places in a job's files of some traces of one file.
using Run = std::vector<std::size_t>;

std::vector<Run> runs_of(const JobFiles& files, const std::vector<bool>& is_chosen, bool chosen) {
  std::vector<Run> runs;
  for (std::size_t index = 0; index < files.size(); ++index) {
    if (is_chosen[index] != chosen) continue;
    if (runs.empty() || files[index].host() == nullptr || files[index].host() != files[runs.back().front()].host())
      runs.emplace_back();
    runs.back().push_back(index);
  }
  return runs;
}

// Only its live file shows that a process of this host was killed with all its neighbours.
void choose_own_host(const JobFiles& files, std::vector<bool>& is_chosen) {
  std::array<char, sizeof(trace::Header::host)> host{};
  gethostname(host.data(), host.size() - 1);
  for (std::size_t index = 0; index < files.size(); ++index) {
    const std::string_view path = files[index].file().native();
    if (trace::is_host_file_of(path.substr(path.rfind('/') + 1), host.data())) is_chosen[index] = true;
  }
}

// All ranks of a job tick in the same read, so that their waits compare. A job that is read once has no tick, and
// neither has one with old snapshots.
std::optional<std::uint64_t> tick_if_due(Ticks& ticks) {
  constexpr std::chrono::seconds kPause{3};
  const auto now = std::chrono::steady_clock::now();
  if (!ticks.last) ticks.last = now;
  if (now - *ticks.last < kPause || ticks.has_old_snapshots) return std::nullopt;
  ticks.last = now;
  return ticks.count++;
}

}  // namespace

// One read of one job. Each trace becomes the process at its own place, so that they can be read in any order.
class TraceWatcher::Reading {
 public:
  Reading(TraceWatcher& watcher, const JobFiles& files, const Options& options, Job& job)
      : watcher_(watcher),
        files_(files),
        options_(options),
        job_(job),
        memberships_(files.size()),
        traced_(files.size()),
        outcomes_(files.size()) {
    job.processes.resize(files.size());
    watcher.previous_reads_.reserve(files.size());
    for (std::size_t index = 0; index < files.size(); ++index)
      outcomes_[index].previous = &watcher.previous_reads_[files[index].key()];
  }

  // They share their stacks through the job, so they are turned into processes in order. Only a few are in memory at
  // once.
  void read_histories(const std::vector<Run>& runs, std::uint64_t wanted_records, std::optional<std::uint64_t> tick) {
    constexpr std::size_t kTracesOfABatch = 64;
    JobReader reader(job_);
    for (std::span rest = runs; !rest.empty();) {
      std::size_t count = 0;
      for (std::size_t traces = 0; count < rest.size() && traces < kTracesOfABatch; ++count)
        traces += rest[count].size();
      std::vector<std::vector<OpenedTrace>> opened(count);
      for_each_in_parallel(
          count, [&](std::size_t run) { opened[run] = watcher_.opener_.open(files_, rest[run], wanted_records); });
      for (std::size_t run = 0; run < count; ++run) take(rest[run], opened[run], tick, reader);
      rest = rest.subspan(count);
    }
    job_.notices.merge(reader.notices);
  }

  // In a few shares, which each remember what they have interned.
  void read_summaries(const std::vector<Run>& runs, std::optional<std::uint64_t> tick) {
    constexpr std::size_t kShares = 16;
    std::atomic<std::size_t> next = 0;
    for_each_in_parallel(std::min(kShares, runs.size()), [&](std::size_t) {
      JobReader reader(job_);
      for (std::size_t run = next++; run < runs.size(); run = next++)
        take(runs[run], watcher_.opener_.open(files_, runs[run], std::nullopt), tick, reader);
      const std::scoped_lock lock(mutex_);
      job_.notices.merge(reader.notices);
    });
  }

  void join() {
    drop_damaged();
    // The times are those of the folder's file system, so they are from one clock.
    const std::uint64_t newest = outcomes_.empty() ? 0 : std::ranges::max(outcomes_, {}, &Outcome::modified).modified;
    for (std::size_t index = 0; index < outcomes_.size(); ++index) {
      job_.processes[index].unheard_for = static_cast<Seconds>(newest - outcomes_[index].modified);
      job_.attempt = std::max(job_.attempt, traced_[index].attempt);
      job_.has_restarts_left = job_.has_restarts_left || outcomes_[index].has_restarts_left;
      watcher_.saw_a_lock_ = watcher_.saw_a_lock_ || outcomes_[index].is_locked;
    }
    if (!traced_.empty()) job_.started_unix_time_ns = traced_.front().started_unix_time_ns;
    number_ranks(job_, std::exchange(traced_, {}), memberships_);
    join_communicators(std::exchange(memberships_, {}), job_);
    complete_attached_calls(job_);
    split_shared_channels(job_);
    place_calls_on_queues(job_);
    add_forming_communicators(job_);
    note_background_work(job_);
    count_replicas_within_sample(job_);
  }

 private:
  struct Outcome {
    PreviousRead* previous = nullptr;
    std::uint64_t modified = 0;
    bool is_read = false;
    bool has_restarts_left = false;
    bool is_locked = false;
  };

  void take(const Run& run, const std::vector<OpenedTrace>& opened, std::optional<std::uint64_t> tick,
            JobReader& reader) {
    const std::filesystem::path& file = files_[run.front()].file();
    for (std::size_t place = 0; place < run.size(); ++place) {
      const OpenedTrace& one = opened[place];
      if (!one.trace) {
        if (options_.damaged == nullptr) throw trace::ReadError(file, one.problem);
        const std::scoped_lock lock(mutex_);
        (*options_.damaged)[file] = one.problem;
        continue;
      }
      const std::size_t index = run[place];
      const trace::Header& header = one.trace->header();
      Outcome& outcome = outcomes_[index];
      outcome = {outcome.previous, one.modified_unix_time, true, header.has_restarts_left != 0,
                 one.trace->locked_by_writer()};
      traced_[index] = describe_traced_process(header, one.trace->all<trace::WorldEntry>());
      Process& process = job_.processes[index];
      process.trace_folder = reader.text(std::string_view(file.native()).substr(0, file.native().rfind('/') + 1));
      memberships_[index] = read_process(*one.trace, one.report, *outcome.previous, tick, reader, process);
      // A state line was printed of a rank that had been seen alive and waiting, so a second read shows no less.
      if (trace::text_of(header.live_path) == kLivePathOfAStalledRank) --outcome.previous->heartbeat_ns;
    }
    const std::scoped_lock lock(mutex_);
    done_ += run.size();
    if (options_.show_progress) options_.show_progress(done_, files_.size());
  }

  // A process keeps its parts where they are when it moves.
  void drop_damaged() {
    std::size_t kept = 0;
    for (std::size_t index = 0; index < outcomes_.size(); ++index) {
      if (!outcomes_[index].is_read || kept++ == index) continue;
      Process& process = job_.processes[kept - 1] = std::move(job_.processes[index]);
      for (Member& member : process.members) member.process = &process;
      for (std::list<Replica>* replicas : {&process.replicas, &process.other_wrappers}) {
        for (Replica& replica : *replicas) replica.process = &process;
      }
      memberships_[kept - 1] = std::move(memberships_[index]);
      traced_[kept - 1] = std::move(traced_[index]);
      outcomes_[kept - 1] = outcomes_[index];
    }
    job_.processes.resize(kept);
    memberships_.resize(kept);
    traced_.resize(kept);
    outcomes_.resize(kept);
  }

  TraceWatcher& watcher_;
  const JobFiles& files_;
  const Options& options_;
  Job& job_;
  Memberships memberships_;
  std::vector<TracedProcess> traced_;
  std::vector<Outcome> outcomes_;
  std::mutex mutex_;
  std::size_t done_ = 0;
};

Job TraceWatcher::read(const JobFiles& files, const Options& options) {
  Job job;
  if (files.empty()) return job;
  std::vector<bool> is_chosen = choose_histories(files, histories_, wanted_);
  choose_own_host(files, is_chosen);
  const auto histories = static_cast<std::size_t>(std::ranges::count(is_chosen, true));
  const std::uint64_t records = histories < files.size() ? kRecordsBesideSummaries
                                : is_watching_           ? kRecordsOfAWatchedJob
                                                         : kRecordsOfAJob;
  Ticks& ticks = ticks_[files.front().key()];
  const auto tick = tick_if_due(ticks);
  opener_.note_beats(files);

  Reading reading(*this, files, options, job);
  reading.read_histories(runs_of(files, is_chosen, true),
                         std::max(kMinRecordsOfARank, records / std::max<std::size_t>(histories, 1)), tick);
  reading.read_summaries(runs_of(files, is_chosen, false), tick);
  reading.join();
  ticks.has_old_snapshots = std::ranges::any_of(
      job.processes, [](const Process& process) { return process.outdated_for > kOldestSnapshotAtATick; });
  return job;
}

bool TraceWatcher::has_news(const JobFiles& files) const {
  std::atomic<bool> found = saw_a_lock_;
  for_each_in_parallel(files.size(), [&](std::size_t index) {
    const trace::HostFile* host = files[index].host();
    if (found || (host != nullptr && index > 0 && files[index - 1].host() == host)) return;
    try {
      if (host != nullptr) {
        const auto latest = trace::HostFile::read(trace::File(host->path()), host);
        if (!latest || latest->beat().checksum != host->beat().checksum) found = true;
      } else if (const auto previous = previous_reads_.find(files[index].key()); previous != previous_reads_.end()) {
        if (files[index].header().heartbeat_ns != previous->second.heartbeat_ns) found = true;
      }
    } catch (const trace::ReadError&) {
      found = true;
    }
  });
  return found;
}

// What was wanted for earlier findings is let go once there is too much of it.
bool TraceWatcher::want_histories_behind(std::span<const Finding> findings, std::span<const Job> jobs,
                                         std::span<const JobFiles> files) {
  constexpr std::size_t kFindingsOfInterest = 4;
  TraceKeys lacking;
  for (const Finding& finding : findings.first(std::min(findings.size(), kFindingsOfInterest))) {
    for (std::size_t job = 0; job < jobs.size(); ++job) {
      if (jobs[job].started_unix_time_ns == finding.job && jobs[job].processes.size() > 2 * histories_)
        lacking.merge(find_lacking_histories(jobs[job], files[job], finding));
    }
  }
  if (lacking.empty()) return false;
  if (wanted_.size() > 2 * kHistoriesOfAWideJob) wanted_.clear();
  wanted_.merge(lacking);
  return true;
}

}  // namespace whyhang
