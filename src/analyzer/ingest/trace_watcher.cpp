#include "analyzer/ingest/trace_watcher.h"

#include <algorithm>

#include "analyzer/ingest/communicators.h"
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

Job TraceWatcher::read(const JobFiles& files) {
  Job job;
  std::vector<Membership> memberships;
  for (const std::filesystem::path& path : files) {
    const trace::Trace trace = open_freshest(path);
    const trace::Header& header = trace.header();
    if (job.processes.empty()) job.started_unix_time_ns = header.started_unix_time_ns;
    job.attempt = header.attempt;
    job.world_size = std::max(job.world_size, header.world_size);
    add_process(trace, sightings_[path], job, memberships);
    job.processes.back().trace_folder = path.parent_path();
  }
  join_communicators(memberships, job);
  add_forming_communicators(job);
  return job;
}

}  // namespace whyhang
