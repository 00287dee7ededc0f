// What the pytest plugin starts for a test that has left traces. It watches until its standard input ends, and then
// prints the verdict on the jobs that were active in that test. At a hang it prints at once, and ends their processes.
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "analyzer/diagnose/diagnose.h"
#include "analyzer/views/overview.h"
#include "cli/options.h"
#include "monitor/job_monitor.h"
#include "monitor/launch/process_tree.h"
#include "monitor/live_traces.h"
#include "report/report.h"
#include "report/wording.h"
#include "trace/reader.h"
#include "trace/settings.h"

namespace whyhang::cli {
namespace {

namespace fs = std::filesystem;

// Workers that a fixture keeps between tests are idle, and not hung.
TraceFiles find_active_jobs(const TestOptions& test) {
  TraceFiles files = find_trace_files({&test.live_folder, 1}, std::string(trace::kInvocationSetting.read()));
  std::erase_if(files.jobs, [&](const JobFiles& paths) {
    DamagedFiles damaged;
    return std::ranges::none_of(TraceWatcher().read(paths, {&damaged, {}}).processes, [&](const Process& process) {
      return process.started + (process.calls.empty() ? 0 : process.calls.back().time) >= test.started;
    });
  });
  return files;
}

bool has_input_ended(std::chrono::milliseconds within) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  return poll(&input, 1, static_cast<int>(within.count())) > 0;
}

// With whatever stands between them and pytest, which would otherwise restart them or wait on.
void end_jobs(const JobMonitor& monitor) {
  const ProcessTable table;
  std::vector<pid_t> tops;
  for (const Job& job : monitor.jobs()) {
    record_own_kill(job, monitor.files_of(job), trace::kInvocationSetting.read());
    for (const Process& process : job.processes) {
      const pid_t top = process.life == Life::dead ? 0 : table.branch_of(static_cast<pid_t>(process.pid), getppid());
      if (top != 0 && top != getpid() && process.host == own_host()) tops.push_back(top);
    }
  }
  kill_with_descendants(tops);
}

// A host file may also have workers that a fixture keeps.
bool has_only_last_snapshots(const fs::path& host_file) {
  try {
    return std::ranges::all_of(list_traces_in(host_file), [](const TraceLocation& location) {
      return location.host() != nullptr && location.host()->condition(location.slot()).is_final;
    });
  } catch (const trace::ReadError&) {
    return false;
  }
}

void move_ended_traces(const TestOptions& test) {
  for (const JobFiles& paths :
       find_trace_files({&test.live_folder, 1}, std::string(trace::kInvocationSetting.read())).jobs) {
    DamagedFiles damaged;
    const Job job = TraceWatcher().read(paths, {&damaged, {}});
    if (job.has_live_process()) continue;
    rescue_live_traces(job, paths);
    std::error_code error;
    for (const TraceLocation& location : paths) {
      if (location.host() == nullptr || has_only_last_snapshots(location.file()))
        fs::rename(location.file(), test.own_folder / location.file().filename(), error);
    }
  }
}

}  // namespace

int judge_test(const TestOptions& test, const JobOptions& job) {
  constexpr std::chrono::milliseconds kShortestPause{200};
  JobMonitor monitor({[&](const TraceFiles&) { return find_active_jobs(test); }, job.timeout.value_or(kCheckTimeout),
                      job.allowances, true});
  const auto tell = [&](const Diagnosis& diagnosis) {
    if (has_alarm(diagnosis)) std::cout << render_text({diagnosis, {test.own_folder}}) << std::flush;
  };
  while (!has_input_ended(std::max(kShortestPause, monitor.has_error() ? kShortestPause : monitor.rest()))) {
    const Diagnosis diagnosis = monitor.try_to_look();
    const auto is_hung = [&](const Finding& finding) { return monitor.is_hung(finding, diagnosis.running); };
    if (!monitor.confirms(diagnosis) || !diagnosis.running || std::ranges::none_of(diagnosis.findings, is_hung))
      continue;
    tell(monitor.with_native_stacks(diagnosis));
    end_jobs(monitor);
    move_ended_traces(test);
    return kFound;
  }
  // Whether a rank's failure was expected is for the test to say. A wrong result is not.
  const Diagnosis diagnosis = monitor.try_to_look(JobMonitor::Jobs::all);
  tell(diagnosis);
  move_ended_traces(test);
  const Finding* root = root_cause_in(diagnosis);
  return root != nullptr && root->verdict == Verdict::hazard ? kFound : kNothingFound;
}

}  // namespace whyhang::cli
