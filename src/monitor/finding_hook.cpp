#include "monitor/finding_hook.h"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>

#include <iostream>
#include <thread>

#include "monitor/shared_watch.h"
#include "report/report.h"

namespace whyhang {
namespace {

constexpr std::string_view kHookHasRun = "hooked";
// The outer shell tells of a failure, since whoever reaps the job's processes takes the status.
constexpr const char* kHookScript =
    R"(/bin/sh -c "$0" || echo "whyhang: the command of --on-finding exited with status $?")";

}  // namespace

// Of the copies of `run` in one job, the first to claim an error runs its hook.
void FindingHook::run_for(const Diagnosis& diagnosis, const JobMonitor& monitor) {
  for (const Finding& finding : diagnosis.findings) {
    const Job* job = monitor.job_of(finding);
    if (command_.empty() || finding.severity != Severity::error || job == nullptr) continue;
    const std::string key =
        fmt::format("{} {} {}", finding.job, name_of(finding.code), ranges_of(finding.culprit_ranks));
    const bool is_stall = finding.basis == Basis::stall;
    if (reported_stalls_.contains(key) || !(is_stall ? reported_stalls_ : reported_).insert(key).second) continue;
    const std::filesystem::path trace = monitor.files_of(*job).front().name();
    trace::Hash claim = trace::Hash().add(key);
    if (is_stall) claim.add(static_cast<std::uint64_t>(finding.time.value_or(0)));
    jobs_with_errors_.insert(finding.job);
    claim_to_tell(trace, kHookHasRun);
    if (claim_to_tell(trace, fmt::format("hook-{:x}", claim.value()))) start(finding);
  }
}

void FindingHook::catch_up(const JobMonitor& monitor, const Diagnosis* last) {
  const auto report_job = [&](std::uint64_t job, const std::filesystem::path& trace,
                              std::span<const Finding> findings) {
    const auto is_its_error = [&](const Finding& finding) {
      return finding.job == job && (finding.severity == Severity::error || finding.has_ended_its_attempt);
    };
    if (command_.empty() || std::ranges::none_of(findings, is_its_error) || !jobs_with_errors_.insert(job).second ||
        !claim_to_tell(trace, kHookHasRun))
      return;
    for (const Finding& finding : findings) {
      if (is_its_error(finding)) start(finding);
    }
  };
  for (const auto& [job, past] : monitor.past_jobs()) report_job(job, past.first_trace, past.findings);
  if (last == nullptr) return;
  for (const Job& job : monitor.jobs())
    report_job(job.started_unix_time_ns, monitor.files_of(job).front().name(), last->findings);
}

void FindingHook::note_all_clear(const JobMonitor& monitor) {
  if (std::exchange(reported_stalls_, {}).empty()) return;
  for (const Job& job : monitor.jobs()) {
    if (jobs_with_errors_.erase(job.started_unix_time_ns) != 0)
      withdraw_claim(monitor.files_of(job).front().name(), kHookHasRun);
  }
}

// Its input is a file and its output a pipe of ours, so it need not read the one and holds nobody's stderr open.
void FindingHook::start(const Finding& finding) {
  const std::string json = render_finding_as_json(finding);
  const trace::Descriptor input(memfd_create("finding", MFD_CLOEXEC));
  std::array<int, 2> ends{-1, -1};
  int error = input.write_at(json.data(), json.size()) && pipe2(ends.data(), O_CLOEXEC) == 0 ? 0 : errno;
  trace::Descriptor output(ends[0]);
  const trace::Descriptor its_output(ends[1]);
  fcntl(output.get(), F_SETFL, O_NONBLOCK);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input.get(), STDIN_FILENO);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&files, its_output.get(), stream);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
  std::array<std::string, 3> words{"/bin/sh", "-c", kHookScript};
  const std::array<char*, 5> arguments{words[0].data(), words[1].data(), words[2].data(), command_.data(), nullptr};
  pid_t child = 0;
  if (error == 0) error = posix_spawn(&child, arguments.front(), &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) {
    std::cerr << fmt::format("whyhang: cannot start the command of --on-finding: {}\n", std::strerror(error));
    return;
  }
  tree_.spare_session(child);
  outputs_.push_back(std::move(output));
}

void FindingHook::relay_output() {
  std::erase_if(outputs_, [](const trace::Descriptor& output) {
    std::array<char, 1 << 16> bytes{};
    const ssize_t size = read(output.get(), bytes.data(), bytes.size());
    if (size > 0) std::cerr.write(bytes.data(), size);
    return size == 0;
  });
}

void FindingHook::finish() {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 5s;
  for (relay_output(); !outputs_.empty() && std::chrono::steady_clock::now() < deadline; relay_output())
    std::this_thread::sleep_for(20ms);
}

}  // namespace whyhang
