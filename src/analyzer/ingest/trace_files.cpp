#include "analyzer/ingest/trace_files.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "trace/reader.h"

namespace whyhang {
namespace {

namespace fs = std::filesystem;

struct Candidate {
  fs::path path;
  std::uint64_t started;
  std::int32_t rank;
  std::string invocation;
  std::string job;       // with the attempt and the world size
  std::string launcher;  // host and parent process
  std::string process;
  bool is_silent;
  std::string host;
  bool is_alone;  // no rank and no calls, as in a program that only launches kernels

  bool is_of_another_run(const Candidate& other) const {
    return (is_alone || other.is_alone) && host == other.host && invocation != other.invocation;
  }
};

struct Batch {
  std::vector<const Candidate*> files;
  std::set<std::int32_t> ranks;

  // A process with no rank is a job of its own, or one of several whose communicators have unique ids.
  bool admits(const Candidate& file) const {
    return (file.rank == trace::kNoRank || !ranks.contains(file.rank)) && !file.is_of_another_run(*files.front());
  }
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
  if (error) {
    throw trace::ReadError("cannot read " + path.string() + ": " + error.message() +
                           "; give the folder that WHYHANG_DIR or -o named");
  }
  return found;
}

std::vector<Candidate> read_candidates(std::span<const fs::path> paths, const std::string& invocation) {
  std::vector<Candidate> candidates;
  std::set<std::tuple<std::string, std::uint32_t, std::uint64_t>> processes;  // a copy of a file counts once
  for (const fs::path& given : paths) {
    for (const fs::path& path : list(given)) {
      trace::Header header{};
      try {
        header = trace::read_header(path);
      } catch (const trace::ReadError&) {
        if (invocation.empty()) throw;
        continue;  // someone else's: ours get their names only once they are whole
      }
      const std::string host(trace::text_of(header.host));
      if (!processes.emplace(host, header.pid, header.started_unix_time_ns).second) continue;
      const std::string own_invocation(trace::text_of(header.invocation));
      candidates.push_back({path, header.started_unix_time_ns, header.rank, own_invocation,
                            std::string(trace::text_of(header.job)) + " " + std::to_string(header.attempt) + " " +
                                std::to_string(header.world_size),
                            host + " " + std::to_string(header.parent_pid), host + " " + std::to_string(header.pid),
                            header.is_silent != 0, host, header.rank == trace::kNoRank && header.records_begun == 0});
    }
  }
  // A process that has never communicated, and has started others that did, was a launcher.
  std::set<std::string> launchers;
  for (const Candidate& file : candidates) launchers.insert(file.launcher);
  std::erase_if(candidates, [&](const Candidate& file) { return file.is_silent && launchers.contains(file.process); });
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

JobFiles find_job_of(const fs::path& trace) {
  const fs::path directory = trace.parent_path();
  const std::vector<Candidate> candidates = read_candidates({&directory, 1}, "any");
  for (const Batch& job : sort_into_jobs(candidates)) {
    if (std::ranges::count(job.files, trace, &Candidate::path) == 0) continue;
    JobFiles files;
    for (const Candidate* file : job.files) files.push_back(file->path);
    return files;
  }
  return {};
}

TraceFiles find_trace_files(std::span<const fs::path> paths, const std::string& invocation) {
  const std::vector<Candidate> candidates = read_candidates(paths, invocation);

  std::vector<Batch> jobs = sort_into_jobs(candidates);
  std::erase_if(jobs, [](const Batch& job) { return std::ranges::all_of(job.files, &Candidate::is_silent); });
  if (jobs.empty()) return {};
  const Candidate& newest = *std::ranges::find(candidates.rbegin(), candidates.rend(), false, &Candidate::is_silent);
  const std::string& wanted = invocation.empty() ? newest.invocation : invocation;

  TraceFiles found;
  for (const Batch& job : jobs) {
    // Each node of a job may have been started by an invocation of its own.
    const bool is_wanted = std::ranges::any_of(job.files, [&](const Candidate* file) {
      return wanted.empty() ? file == &newest : file->invocation == wanted;
    });
    if (!is_wanted) {
      found.older_files += job.files.size();
      continue;
    }
    JobFiles& files = found.jobs.emplace_back();
    for (const Candidate* file : job.files) files.push_back(file->path);
  }
  return found;
}

}  // namespace whyhang
