#include "cli/doctor_examination.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <random>

#include "doctor_probe_source.h"
#include "monitor/watched_job.h"

namespace whyhang::cli {
namespace {

namespace fs = std::filesystem;

// Inside the folder that jobs would use, so that its storage is what gets tested. The library creates it.
class ScratchFolder {
 public:
  explicit ScratchFolder(const fs::path& parent)
      : path_(fs::absolute(parent) / fmt::format("doctor-{:08x}", std::random_device()())) {
    std::error_code error;
    for (fs::path folder = path_.parent_path(); fs::symlink_status(folder, error).type() == fs::file_type::not_found;
         folder = folder.parent_path())
      new_parents_.push_back(folder);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code error;
    fs::remove_all(path_, error);
    for (const fs::path& folder : new_parents_) rmdir(folder.c_str());
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  std::vector<fs::path> new_parents_;
};

// In memory, since the disk may be what is wrong.
fs::path make_output_file() {
  const int descriptor = memfd_create("doctor", MFD_CLOEXEC);
  if (descriptor < 0) throw UsageError(fmt::format("cannot hold the probe's output: {}", std::strerror(errno)));
  return fs::canonical("/proc/self") / "fd" / std::to_string(descriptor);
}

// Returns how it ended, unless that was well.
std::string run_probe(JobOptions job, const fs::path& output) {
  if (job.command.empty()) {
    job.command = {fs::read_symlink("/proc/self/exe"), kDoctorProbeCommand, output};
  } else {
    job.command.insert(job.command.end(), {"-c", kPythonModules[0].second, output});
  }
  // One rank needs no network, and must not join a real job.
  for (const char* variable : {"NCCL_COMM_ID", "NCCL_COMM_BLOCKING"}) unsetenv(variable);
  const std::map<std::string, std::string> environment{{"GLOO_SOCKET_IFNAME", "lo"}, {"NCCL_SOCKET_IFNAME", "lo"}};
  job.kernels = true;
  WatchedJob probe(job, kDoctorTimeout, {.environment = environment, .stdout_to_stderr = true, .ends_with_us = true});

  constexpr double kLongestTimeout = 86400;
  const double seconds = std::min(job.timeout.value_or(kDoctorTimeout), kLongestTimeout);
  if (const auto signal = probe.tree().wait(std::chrono::milliseconds(static_cast<std::int64_t>(seconds * 1000))))
    return fmt::format("was cut short by a signal ({})", strsignal(signal->si_signo));
  const auto& status = probe.tree().status();
  if (!status) return fmt::format("did not end within {} s", seconds);
  return *status == 0 ? "" : describe_status(*status);
}

void read_output(const fs::path& output, Examination& examination) {
  constexpr std::string_view kLibraryPrefix = "whyhang: ";
  std::ifstream file(output);
  for (std::string line; std::getline(file, line);) {
    const std::size_t space = line.find(' ');
    if (line.starts_with('@') && space != std::string::npos)
      examination.facts[line.substr(1, space - 1)] = line.substr(space + 1);
    if (line.starts_with(kLibraryPrefix)) examination.library_lines.push_back(line.substr(kLibraryPrefix.size()));
  }
}

std::optional<trace::Trace> read_trace(const fs::path& folder) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().extension() != trace::kExtension) continue;
    // A probe that was killed leaves its live file, which is newer than the snapshot.
    const fs::path live = trace::live_file_behind(entry.path(), trace::read_header(entry.path()));
    const bool has_live_file = fs::exists(live, error);
    trace::Trace trace(has_live_file ? live : entry.path());
    if (has_live_file) fs::remove(live, error);
    return trace;
  }
  return std::nullopt;
}

}  // namespace

Examination examine(const JobOptions& options) {
  const ScratchFolder folder(options.directory);
  const fs::path output = make_output_file();
  JobOptions job = options;
  job.directory = folder.path();
  Examination examination{.bad_end = run_probe(job, output)};
  read_output(output, examination);
  if (examination.bad_end.empty() && !examination.has("finished")) examination.bad_end = "ended without an answer";
  examination.trace = read_trace(folder.path());
  return examination;
}

}  // namespace whyhang::cli
