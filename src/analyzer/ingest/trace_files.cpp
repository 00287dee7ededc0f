// Launchers do not always name a job, and reuse names. But one job never has a rank twice. So the children of one
// launcher are gathered first, in the order of their own host's clock. Where every rank has been started equally often
// under a name, its nth launch goes with the others' nth. Otherwise a launch joins the latest job of that name which
// lacks its ranks, by the clock of the folder's file system.
#include "analyzer/ingest/trace_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "analyzer/model/parallel.h"
#include "trace/reader.h"

namespace whyhang {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kLongestSilenceNs = 3 * trace::kHeartbeatPeriodNs;

struct Candidate {
  fs::path path;
  std::uint64_t filed = 0;
  std::uint64_t started = 0;
  std::uint64_t heartbeat_ns = 0;
  std::int32_t rank = 0;
  std::uint32_t attempt = 0;  // nodes count their restarts apart, so this compares only within a launcher
  bool is_silent = false;
  bool has_exited = false;
  std::string invocation;
  std::string job;       // with the world size
  std::string launcher;  // host and parent process
  std::string process;
  std::string problem;
  std::string host;
  std::uint64_t started_ns = 0;

  // With no rank to tell by: another command started it on that host, or it started after that one's last sign of life.
  bool is_of_another_run(const Candidate& earlier) const {
    return (rank == trace::kNoRank || earlier.rank == trace::kNoRank) && host == earlier.host &&
           (invocation != earlier.invocation ||
            started_ns > earlier.heartbeat_ns + (earlier.has_exited ? 0 : kLongestSilenceNs));
  }
};

struct Batch {
  std::vector<const Candidate*> files;
  std::set<std::int32_t> ranks;
  std::map<std::string_view, std::uint32_t> attempts;  // by launcher

  // A process with no rank is a job of its own, or one of several whose communicators have unique ids.
  bool admits(const Candidate& file) const {
    const auto attempt = attempts.find(file.launcher);
    return (file.rank == trace::kNoRank || !ranks.contains(file.rank)) &&
           (attempt == attempts.end() || attempt->second == file.attempt) && !file.is_of_another_run(*files.front());
  }
  void add(const Candidate& file) {
    files.push_back(&file);
    ranks.insert(file.rank);
    attempts[file.launcher] = file.attempt;
  }
  JobFiles paths() const {
    JobFiles found;
    for (const Candidate* file : files) found.push_back(file->path);
    return found;
  }
};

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

Candidate read_candidate(const fs::path& path) {
  try {
    const trace::Header header = trace::read_header(path);
    const std::string_view host = trace::text_of(header.host);
    return {.path = path,
            .filed = header.filed_unix_time_ns != 0 ? header.filed_unix_time_ns : header.started_unix_time_ns,
            .started = header.started_unix_time_ns,
            .heartbeat_ns = header.heartbeat_ns,
            .rank = header.rank,
            .attempt = header.attempt,
            .is_silent = header.is_silent != 0,
            .has_exited = header.state == trace::ProcessState::exited,
            .invocation = std::string(trace::text_of(header.invocation)),
            .job = fmt::format("{} {}", trace::text_of(header.job), header.world_size),
            .launcher = fmt::format("{} {}", host, header.parent_pid),
            .process = fmt::format("{} {}", host, header.pid),
            .host = std::string(host),
            .started_ns = header.started_ns};
  } catch (const trace::ReadError& error) {
    return {.path = path, .problem = error.problem};
  }
}

std::vector<Candidate> read_candidates(std::span<const fs::path> files, DamagedFiles& damaged) {
  std::vector<Candidate> candidates(files.size());
  for_each_in_parallel(files.size(), [&](std::size_t index) { candidates[index] = read_candidate(files[index]); });
  std::unordered_set<std::string> launchers;
  for (const Candidate& file : candidates) launchers.insert(file.launcher);

  // Of the copies of a file, the latest counts.
  std::ranges::stable_sort(candidates, std::greater{}, &Candidate::heartbeat_ns);
  std::set<std::pair<std::uint64_t, std::string>> processes;
  std::erase_if(candidates, [&](const Candidate& file) {
    if (!file.problem.empty()) damaged[file.path] = file.problem;
    // A process that has never communicated, and has started others that did, was a launcher.
    return !file.problem.empty() || (file.is_silent && launchers.contains(file.process)) ||
           !processes.emplace(file.started, file.process).second;
  });
  std::ranges::sort(candidates, {}, [](const Candidate& file) { return std::pair(file.filed, file.started); });
  return candidates;
}

std::vector<Batch> sort_into_launches(const std::vector<Candidate>& candidates) {
  std::vector<Batch> launches;
  std::map<std::string, std::size_t> latest_launch;
  for (const Candidate& file : candidates) {
    const auto [latest, is_first] = latest_launch.try_emplace(file.invocation + "\n" + file.job + "\n" + file.launcher);
    if (is_first || !launches[latest->second].admits(file)) {
      latest->second = launches.size();
      launches.emplace_back();
    }
    launches[latest->second].add(file);
  }
  return launches;
}

std::vector<Batch> sort_into_jobs(const std::vector<Candidate>& candidates) {
  const std::vector<Batch> launches = sort_into_launches(candidates);
  std::map<std::string_view, std::map<std::int32_t, std::size_t>> starts;
  std::vector<std::size_t> ordinals;
  for (const Batch& launch : launches) {
    auto& of_rank = starts[launch.files.front()->job];
    ordinals.push_back(of_rank[launch.files.front()->rank]);
    for (const std::int32_t rank : launch.ranks) ++of_rank[rank];
  }
  std::erase_if(starts, [](const auto& name) {
    const auto is_odd = [&](const auto& rank) {
      return rank.first == trace::kNoRank || rank.second != name.second.begin()->second;
    };
    return std::ranges::any_of(name.second, is_odd);
  });

  std::vector<Batch> jobs;
  std::map<std::pair<std::string_view, std::size_t>, std::size_t> latest_job;
  for (std::size_t index = 0; index < launches.size(); ++index) {
    const Batch& launch = launches[index];
    const std::string_view name = launch.files.front()->job;
    const auto [latest, is_first] = latest_job.try_emplace({name, starts.contains(name) ? ordinals[index] : 0});
    const auto admitted = [&](const Candidate* file) { return jobs[latest->second].admits(*file); };
    if (is_first || !std::ranges::all_of(launch.files, admitted)) {
      latest->second = jobs.size();
      jobs.emplace_back();
    }
    for (const Candidate* file : launch.files) jobs[latest->second].add(*file);
  }
  return jobs;
}

}  // namespace

JobFiles find_job_of(const fs::path& trace) {
  DamagedFiles ignored;
  const std::vector<Candidate> candidates = read_candidates(list_traces(trace.parent_path()), ignored);
  for (const Batch& job : sort_into_jobs(candidates)) {
    if (std::ranges::count(job.files, trace, &Candidate::path) != 0) return job.paths();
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
  const std::vector<Candidate> candidates = read_candidates(files, found.damaged);
  std::vector<Batch> jobs = sort_into_jobs(candidates);
  std::erase_if(jobs, [](const Batch& job) { return std::ranges::all_of(job.files, &Candidate::is_silent); });
  if (jobs.empty()) return found;
  const Candidate& newest = *std::ranges::find(candidates.rbegin(), candidates.rend(), false, &Candidate::is_silent);
  const std::string& wanted = invocation.empty() ? newest.invocation : invocation;

  for (const Batch& job : jobs) {
    // Each node of a job may have been started by an invocation of its own.
    const bool is_wanted = std::ranges::any_of(job.files, [&](const Candidate* file) {
      return wanted.empty() ? file == &newest : file->invocation == wanted;
    });
    if (!is_wanted) {
      found.older_files += job.files.size();
      continue;
    }
    found.jobs.push_back(job.paths());
    found.lowest_rank = std::ranges::min(job.files, {}, &Candidate::rank)->path;
    found.invocations.clear();
    for (const Candidate* file : job.files) found.invocations.insert(file->invocation);
  }
  return found;
}

}  // namespace whyhang
