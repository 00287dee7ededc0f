// A job is the processes that have met, directly or through others.
#include "analyzer/ingest/trace/trace_files.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_set>

#include "analyzer/ingest/trace/worlds.h"
#include "analyzer/model/parallel.h"
#include "trace/reader.h"

namespace whyhang {
namespace {

namespace fs = std::filesystem;

// The traces of some processes, each once, from the oldest.
struct Traces {
  std::vector<TraceLocation> locations;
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

struct FileContents {
  std::shared_ptr<const trace::HostFile> host;
  std::vector<TracedProcess> processes;
  std::string problem;
};

FileContents read_contents(const fs::path& path, const TraceFiles& earlier) {
  const auto known = earlier.host_files.find(path.native());
  const auto read = [](const trace::File& file, std::optional<trace::HostFile> host) {
    FileContents contents;
    if (!host) {
      const trace::Header header = file.header();
      contents.processes.push_back(describe_traced_process(header, trace::read_worlds(file, header)));
      return contents;
    }
    contents.processes.reserve(host->size());
    for (std::size_t slot = 0; slot < host->size(); ++slot) {
      const trace::ListedProcess& listed = host->process(slot);
      std::vector<std::pair<trace::Ref, trace::WorldEntry>> worlds;
      worlds.reserve(listed.entry().worlds);
      for (std::size_t index = 0; index < listed.entry().worlds; ++index)
        worlds.emplace_back(listed.world(index).ref, listed.world(index).world);
      contents.processes.push_back(describe_traced_process(host->header(slot), std::move(worlds)));
    }
    contents.host = std::make_shared<const trace::HostFile>(std::move(*host));
    return contents;
  };
  try {
    return trace::with_latest_host_file(path, known == earlier.host_files.end() ? nullptr : known->second.get(), read);
  } catch (const trace::ReadError& error) {
    return {.problem = error.problem};
  }
}

Traces read_processes(std::span<const fs::path> files, const TraceFiles& earlier, TraceFiles& found) {
  std::vector<FileContents> contents(files.size());
  for_each_in_parallel(files.size(),
                       [&](std::size_t index) { contents[index] = read_contents(files[index], earlier); });

  struct Listed {
    std::uint64_t filed;
    std::uint64_t started_unix_time_ns;
    std::uint32_t file;
    std::uint32_t slot;
    TracedProcess* process;
  };
  std::vector<Listed> listed;
  std::unordered_set<std::uint64_t> launchers;
  for (std::uint32_t file = 0; file < files.size(); ++file) {
    if (!contents[file].problem.empty()) found.damaged[files[file]] = contents[file].problem;
    if (contents[file].host) found.host_files[files[file].native()] = contents[file].host;
    for (std::uint32_t slot = 0; TracedProcess& process : contents[file].processes) {
      listed.push_back({process.filed, process.started_unix_time_ns, file, slot++, &process});
      launchers.insert(process.launcher);
    }
  }
  // A process that has never communicated, and has started others that did, was a launcher.
  std::erase_if(listed, [&](const Listed& one) {
    return one.process->has_no_calls && launchers.contains(name_process(one.process->host, one.process->pid));
  });
  // Of the copies of a trace, the latest counts.
  const auto identity_of = [](const Listed& one) {
    return std::tuple(one.started_unix_time_ns, one.process->host, one.process->pid);
  };
  std::ranges::sort(listed, [&](const Listed& left, const Listed& right) {
    if (left.started_unix_time_ns != right.started_unix_time_ns)
      return left.started_unix_time_ns < right.started_unix_time_ns;
    return std::tuple(identity_of(left), right.process->heartbeat_ns, left.file) <
           std::tuple(identity_of(right), left.process->heartbeat_ns, right.file);
  });
  listed.erase(std::ranges::unique(listed, {}, identity_of).begin(), listed.end());
  std::ranges::sort(listed, {}, [](const Listed& one) {
    return std::tuple(one.filed, one.started_unix_time_ns, one.file, one.slot);
  });
  Traces traces;
  traces.locations.reserve(listed.size());
  traces.processes.reserve(listed.size());
  for (const Listed& one : listed) {
    const auto& host = contents[one.file].host;
    traces.locations.push_back(host ? TraceLocation(host, one.slot) : TraceLocation(files[one.file]));
    traces.processes.push_back(std::move(*one.process));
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
  std::vector<bool> is_placed(processes.size());
  for (const World& world : worlds) {
    for (const WorldMember& member : world.members) {
      const std::size_t index = member.process - processes.data();
      const std::size_t leader = leader_of(world.members.front().process - processes.data());
      leaders[leader_of(index)] = leader;
      is_placed[index] = true;
    }
  }
  std::vector<JobIndices> jobs;
  std::map<std::size_t, std::size_t> job_of_leader;
  for (std::size_t index = 0; index < processes.size(); ++index) {
    if (!is_placed[index]) continue;
    const auto [job, is_new] = job_of_leader.try_emplace(leader_of(index), jobs.size());
    (is_new ? jobs.emplace_back() : jobs[job->second]).push_back(index);
  }
  return jobs;
}

JobFiles locations_of(const JobIndices& job, const Traces& traces) {
  std::unordered_map<const trace::HostFile*, std::size_t> first_of_host;
  std::vector<std::pair<std::size_t, std::size_t>> order;
  order.reserve(job.size());
  for (const std::size_t index : job) {
    const trace::HostFile* host = traces.locations[index].host();
    order.emplace_back(host == nullptr ? index : first_of_host.try_emplace(host, index).first->second, index);
  }
  std::ranges::sort(order);
  JobFiles locations;
  locations.reserve(job.size());
  for (const auto& [first, index] : order) locations.push_back(traces.locations[index]);
  return locations;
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

TraceFiles find_job_of(const fs::path& folder, const std::string& host, std::uint32_t pid, const TraceFiles& earlier) {
  TraceFiles found;
  const Traces traces = read_processes(list_traces(folder), earlier, found);
  const auto newest =
      std::find_if(traces.processes.rbegin(), traces.processes.rend(),
                   [&](const TracedProcess& process) { return process.pid == pid && process.host == name_host(host); });
  for (const JobIndices& job :
       newest == traces.processes.rend() ? std::vector<JobIndices>{} : sort_into_jobs(traces.processes)) {
    if (!std::ranges::binary_search(job, static_cast<std::size_t>(&*newest - traces.processes.data()))) continue;
    found.jobs = {locations_of(job, traces)};
    found.lowest_rank = traces.locations[job.front()];
  }
  return found;
}

TraceFiles find_trace_files(std::span<const fs::path> paths, const std::string& invocation, const TraceFiles& earlier) {
  std::vector<fs::path> files;
  for (const fs::path& path : paths) std::ranges::move(list_traces(path), std::back_inserter(files));
  return sort_trace_files(files, invocation, earlier);
}

TraceFiles sort_trace_files(std::span<const fs::path> files, const std::string& invocation, const TraceFiles& earlier) {
  TraceFiles found;
  const Traces traces = read_processes(files, earlier, found);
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
    found.jobs.push_back(locations_of(*job, traces));
    found.lowest_rank =
        traces.locations[std::ranges::min(*job, {}, [&](std::size_t index) { return processes[index].rank; })];
    found.invocations.clear();
    for (const std::size_t index : *job) found.invocations.insert(processes[index].invocation);
  }
  return found;
}

}  // namespace whyhang
