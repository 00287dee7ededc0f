#include "analyzer/ingest/trace_watcher.h"

#include <algorithm>

#include "analyzer/ingest/communicators.h"
#include "analyzer/ingest/parallel.h"
#include "analyzer/ingest/creations.h"

namespace whyhang {
namespace {

// On the writer's own host, the live file behind a snapshot is newer, and whole after a SIGKILL.
trace::Trace open_freshest(const std::filesystem::path& path) {
  trace::Trace snapshot(path);
  const std::filesystem::path live_path(trace::text_of(snapshot.header().live_path));
  if (!snapshot.is_snapshot() || live_path.filename() != path.filename()) return snapshot;
  try {
    return trace::Trace(live_path);
  } catch (const trace::ReadError&) {
    return snapshot;
  }
}

}  // namespace

// Files are opened a batch at a time, so that only a few are in memory at once.
Job TraceWatcher::read(const JobFiles& files, const Options& options) {
  constexpr std::size_t kBatch = 64;
  Job job;
  std::vector<Membership> memberships;
  for (std::size_t start = 0; start < files.size(); start += kBatch) {
    const std::span<const std::filesystem::path> batch =
        std::span(files).subspan(start, std::min(kBatch, files.size() - start));
    std::vector<std::optional<trace::Trace>> traces(batch.size());
    std::vector<std::string> problems(batch.size());
    for_each_in_parallel(batch.size(), [&](std::size_t index) {
      try {
        traces[index] = open_freshest(batch[index]);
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
      job.attempt = header.attempt;
      job.world_size = std::max(job.world_size, header.world_size);
      add_process(*traces[index], sightings_[batch[index]], job, memberships);
      job.processes.back().trace_folder = batch[index].parent_path();
    }
    if (options.show_progress) options.show_progress(start + batch.size(), files.size());
  }
  join_communicators(memberships, job);
  add_forming_communicators(job);
  return job;
}

}  // namespace whyhang
