// A job is the processes that have met, directly or through others.
#include "analyzer/ingest/trace/trace_files.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <unordered_set>

#include "analyzer/ingest/trace/worlds.h"
#include "analyzer/model/parallel.h"
#include "trace/reader.h"

namespace whyhang {
namespace {

namespace fs = std::filesystem;

// The traces of some processes, each once, from the oldest.
struct Traces {
  std::vector<fs::path> paths;
  std::vector<TracedProcess> processes;
};

// Positions in Traces, ascending.
using JobIndices = std::vector<std::size_t>;

std::vector<fs::path> list_traces(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!error && !fs::is_directory(status)) return {path};
  std::vector<fs::path> found;
  for (fs::recursive_directory_iterator entry(path, error), end; !error && entry != end; entry.increment(error)) {
    if (entry->path().extension() == trace::kExtension) found.push_back(entry->path());
  }
  if (error)
    throw trace::ReadError(path,
                           "cannot be read: " + error.message() + "; give the folder that WHYHANG_DIR or -o named");
  return found;
}

Traces read_processes(std::span<const fs::path> files, DamagedFiles& damaged) {
  struct File {
    const fs::path* path = nullptr;
    TracedProcess process;
    std::string problem;
  };
  std::vector<File> read(files.size());
  for_each_in_parallel(files.size(), [&](std::size_t index) {
    read[index].path = &files[index];
    try {
      const trace::Header header = trace::read_header(files[index]);
      read[index].process = describe_traced_process(header, trace::read_worlds(files[index], header));
    } catch (const trace::ReadError& error) {
      read[index].problem = error.problem;
    }
  });
  std::unordered_set<std::string> launchers;
  for (const File& file : read) launchers.insert(file.process.launcher);

  // Of the copies of a file, the latest counts.
  std::ranges::stable_sort(read, std::greater{}, [](const File& file) { return file.process.heartbeat_ns; });
  std::set<std::pair<std::uint64_t, std::string>> seen;
  std::erase_if(read, [&](const File& file) {
    if (!file.problem.empty()) damaged[*file.path] = file.problem;
    const std::string name = file.process.host + " " + std::to_string(file.process.pid);
    // A process that has never communicated, and has started others that did, was a launcher.
    return !file.problem.empty() || (file.process.has_no_calls && launchers.contains(name)) ||
           !seen.emplace(file.process.started_unix_time_ns, name).second;
  });
  std::ranges::sort(read, {},
                    [](const File& file) { return std::pair(file.process.filed, file.process.started_unix_time_ns); });
  Traces traces;
  for (File& file : read) {
    traces.paths.push_back(*file.path);
    traces.processes.push_back(std::move(file.process));
  }
  return traces;
}

// From the oldest. Candidates that no world has room for are in none.
std::vector<JobIndices> sort_into_jobs(const std::vector<TracedProcess>& processes) {
  std::vector<World> worlds = gather_worlds(processes);
  add_candidates(processes, worlds);
  std::vector<std::size_t> leaders(processes.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  const auto leader_of = [&](std::size_t index) {
    while (leaders[index] != index) index = leaders[index] = leaders[leaders[index]];
    return index;
  };
  std::set<std::size_t> placed;
  for (const World& world : worlds) {
    for (const WorldMember& member : world.members) {
      const std::size_t index = member.process - processes.data();
      const std::size_t leader = leader_of(world.members.front().process - processes.data());
      leaders[leader_of(index)] = leader;
      placed.insert(index);
    }
  }
  std::vector<JobIndices> jobs;
  std::map<std::size_t, std::size_t> job_of_leader;
  for (const std::size_t index : placed) {
    const auto [job, is_new] = job_of_leader.try_emplace(leader_of(index), jobs.size());
    (is_new ? jobs.emplace_back() : jobs[job->second]).push_back(index);
  }
  return jobs;
}

JobFiles paths_of(const JobIndices& job, const Traces& traces) {
  JobFiles paths;
  for (const std::size_t index : job) paths.push_back(traces.paths[index]);
  return paths;
}

// Whether a rank of `parent` has started the job.
bool is_started_by(const JobIndices& job, const JobIndices& parent, const std::vector<TracedProcess>& processes) {
  const TracedProcess& child = processes[job.front()];
  return child.ancestor_pid != 0 && &job != &parent && std::ranges::any_of(parent, [&](std::size_t index) {
           const TracedProcess& process = processes[index];
           return process.pid == child.ancestor_pid && process.host == child.host &&
                  process.started_ns <= child.started_ns &&
                  (!process.has_exited || child.started_ns <= process.heartbeat_ns);
         });
}

}  // namespace

JobFiles find_job_of(const fs::path& trace) {
  DamagedFiles ignored;
  const Traces traces = read_processes(list_traces(trace.parent_path()), ignored);
  for (const JobIndices& job : sort_into_jobs(traces.processes)) {
    if (JobFiles paths = paths_of(job, traces); std::ranges::count(paths, trace) != 0) return paths;
  }
  return {};
}

TraceFiles find_trace_files(std::span<const fs::path> paths, const std::string& invocation) {
  std::vector<fs::path> files;
  for (const fs::path& path : paths) std::ranges::move(list_traces(path), std::back_inserter(files));
  return sort_trace_files(files, invocation);
}

TraceFiles sort_trace_files(std::span<const fs::path> files, const std::string& invocation) {
  TraceFiles found;
  const Traces traces = read_processes(files, found.damaged);
  const std::vector<TracedProcess>& processes = traces.processes;
  const std::vector<JobIndices> jobs = sort_into_jobs(processes);
  if (jobs.empty()) return found;
  std::vector<const JobIndices*> ordered;
  ordered.reserve(jobs.size());
  for (const JobIndices& job : jobs) ordered.push_back(&job);
  const auto is_started_by_a_rank = [&](const JobIndices* job) {
    return processes[job->front()].ancestor_pid != 0 &&
           std::ranges::any_of(jobs, [&](const JobIndices& other) { return is_started_by(*job, other, processes); });
  };
  const auto own_jobs = std::ranges::stable_partition(ordered, is_started_by_a_rank);
  const JobIndices& newest = own_jobs.empty()
                                 ? jobs.back()
                                 : *std::ranges::max(own_jobs, {}, [](const JobIndices* job) { return job->back(); });
  const std::string& wanted = invocation.empty() ? processes[newest.back()].invocation : invocation;

  for (const JobIndices* job : ordered) {
    // Each node of a job may have been started by an invocation of its own.
    const bool is_wanted =
        wanted.empty()
            ? job == &newest || is_started_by(*job, newest, processes)
            : std::ranges::any_of(*job, [&](std::size_t index) { return processes[index].invocation == wanted; });
    if (!is_wanted) {
      found.older_files += job->size();
      continue;
    }
    found.jobs.push_back(paths_of(*job, traces));
    found.lowest_rank =
        traces.paths[std::ranges::min(*job, {}, [&](std::size_t index) { return processes[index].rank; })];
    found.invocations.clear();
    for (const std::size_t index : *job) found.invocations.insert(processes[index].invocation);
  }
  return found;
}

}  // namespace whyhang
