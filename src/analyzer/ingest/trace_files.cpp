#include "analyzer/ingest/trace_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "analyzer/ingest/parallel.h"
#include "trace/reader.h"

namespace whyhang {
namespace {

namespace fs = std::filesystem;

struct Candidate {
  fs::path path;
  std::uint64_t started = 0;
  std::uint64_t heartbeat_ns = 0;
  std::int32_t rank = 0;
  std::string invocation;
  std::string job;       // with the attempt and the world size
  std::string launcher;  // host and parent process
  std::string process;
  std::string problem;
};

struct Batch {
  std::vector<const Candidate*> files;
  std::set<std::int32_t> ranks;

  // A process with no rank is a job of its own, or one of several whose communicators have unique ids.
  bool admits(const Candidate& file) const { return file.rank == trace::kNoRank || !ranks.contains(file.rank); }
  void add(const Candidate& file) {
    files.push_back(&file);
    ranks.insert(file.rank);
  }
};

std::vector<fs::path> list(const fs::path& path) {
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

std::vector<Candidate> read_candidates(std::span<const fs::path> files, DamagedFiles& damaged) {
  std::vector<Candidate> candidates(files.size());
  for_each_in_parallel(files.size(), [&](std::size_t index) {
    Candidate& file = candidates[index];
    file.path = files[index];
    try {
      const trace::Header header = trace::read_header(file.path);
      file.started = header.started_unix_time_ns;
      file.rank = header.rank;
      file.invocation = trace::text_of(header.invocation);
      file.job = fmt::format("{} {} {}", trace::text_of(header.job), header.attempt, header.world_size);
      file.launcher = fmt::format("{} {}", trace::text_of(header.host), header.parent_pid);
      file.process = fmt::format("{} {} {}", trace::text_of(header.host), header.pid, header.started_unix_time_ns);
      file.heartbeat_ns = header.heartbeat_ns;
    } catch (const trace::ReadError& error) {
      file.problem = error.problem;
    }
  });
  // Of the copies of a file, the latest counts.
  std::ranges::stable_sort(candidates, std::greater{}, &Candidate::heartbeat_ns);
  std::set<std::string> processes;
  std::erase_if(candidates, [&](const Candidate& file) {
    if (!file.problem.empty()) damaged[file.path] = file.problem;
    return !file.problem.empty() || !processes.insert(file.process).second;
  });
  std::ranges::sort(candidates, {}, &Candidate::started);
  return candidates;
}

// Launchers do not always name a job, and reuse names. But one job never has a rank twice. So the children of one
// launcher are gathered first, and such batches then join the latest job of that name which lacks their ranks.
std::vector<Batch> sort_into_jobs(const std::vector<Candidate>& candidates) {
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

  std::vector<Batch> jobs;
  std::map<std::string, std::size_t> latest_job;
  for (const Batch& launch : launches) {
    const auto [latest, is_first] = latest_job.try_emplace(launch.files.front()->job);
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

TraceFiles find_trace_files(std::span<const fs::path> paths, const std::string& invocation) {
  std::vector<fs::path> files;
  for (const fs::path& path : paths) std::ranges::move(list(path), std::back_inserter(files));
  return sort_trace_files(files, invocation);
}

TraceFiles sort_trace_files(std::span<const fs::path> files, const std::string& invocation) {
  TraceFiles found;
  const std::vector<Candidate> candidates = read_candidates(files, found.damaged);
  if (candidates.empty()) return found;
  const Candidate& newest = candidates.back();
  const std::string& wanted = invocation.empty() ? newest.invocation : invocation;

  for (const Batch& job : sort_into_jobs(candidates)) {
    // Each node of a job may have been started by an invocation of its own.
    const bool is_wanted = std::ranges::any_of(job.files, [&](const Candidate* file) {
      return wanted.empty() ? file == &newest : file->invocation == wanted;
    });
    if (!is_wanted) {
      found.older_files += job.files.size();
      continue;
    }
    JobFiles& paths = found.jobs.emplace_back();
    for (const Candidate* file : job.files) paths.push_back(file->path);
  }
  return found;
}

}  // namespace whyhang
