// What the library starts in a job that runs under LD_PRELOAD alone. Any rank may start one at any time, so a lock in
// the trace folder keeps all but one from watching, and a file that only one can create keeps the verdict from being
// told twice.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <sstream>
#include <thread>

#include "analyzer/ingest/io/cursor.h"
#include "cli/options.h"
#include "monitor/job_monitor.h"
#include "monitor/live_traces.h"
#include "monitor/shared_watch.h"
#include "monitor/verdict_printer.h"
#include "report/wording.h"
#include "trace/private_files.h"
#include "trace/settings.h"

namespace whyhang::cli {
namespace {

namespace fs = std::filesystem;

// This process holds the job's stderr, which a launcher may wait for. So a folder that does not answer must end it.
constexpr unsigned kLongestLookSeconds = 120;
constexpr std::chrono::milliseconds kTimeBetweenLooks{300};
constexpr int kCalmLooksBeforeLeaving = 20;

// Released when this process ends. A file system without locks only costs some needless reading.
bool become_the_watcher(const fs::path& lock_path, bool must_look) {
  const int lock = trace::FilePlace(lock_path.c_str()).open(O_RDWR | O_CREAT).release();
  for (int look = 0; look < (must_look ? 2 * kCalmLooksBeforeLeaving : 1); ++look) {
    if (flock(lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return true;
    if (must_look) std::this_thread::sleep_for(kTimeBetweenLooks);
  }
  return false;
}

// The job is under way, so a word that is misspelt must not cost it its verdict.
Allowances readable_allowances() {
  Allowances allowances;
  for (const std::string& word : allowed_by_environment()) {
    try {
      allowances.push_back(parse_allowance(word));
    } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch)
    }
  }
  return allowances;
}

Seconds readable_timeout() {
  Seconds timeout = 0;
  std::istringstream(std::string(trace::kTimeoutSetting.read())) >> timeout;
  return timeout > 0 ? timeout : kRunTimeout;
}

bool has_lasting_wait(const Process& process) {
  return !process.has_ended() &&
         (std::ranges::any_of(process.threads,
                              [](const Thread& thread) { return thread.wait && thread.wait->lasting; }) ||
          std::ranges::any_of(process.members, [](const Member& member) { return member.head.lasting; }));
}

void report_on_job_of(std::uint32_t pid, const fs::path& directory) {
  const TraceFiles first = find_job_of(directory, own_host(), pid);
  if (first.jobs.empty()) return;
  // Claims are filed under one trace, which must be the same for as long as the job runs.
  const auto find_traces = [&](const TraceFiles& earlier) {
    TraceFiles files = find_job_of(directory, own_host(), pid, earlier);
    files.jobs.resize(1);
    files.lowest_rank = first.lowest_rank;
    return files;
  };
  JobMonitor monitor({find_traces, readable_timeout(), readable_allowances()});
  VerdictPrinter printer(directory);
  for (int calm_looks = 0;
       calm_looks < kCalmLooksBeforeLeaving && !is_claimed(first.lowest_rank.name(), kFinalReport);) {
    const Diagnosis diagnosis = monitor.look();
    if (diagnosis.verdict == Verdict::healthy) printer.tell_all_clear();
    if (!diagnosis.running) {
      if (has_alarm(diagnosis) && !printer.has_open_notice() && monitor.claim_final_report())
        printer.conclude(diagnosis);
      return;
    }
    const bool is_anyone_waiting = std::ranges::any_of(monitor.jobs().front().processes, has_lasting_wait);
    if (monitor.confirms(diagnosis) && printer.is_news(diagnosis) &&
        monitor.claim_report_of(diagnosis.findings.front()))
      printer.tell(trace::kNativeStacksSetting.is_on() ? monitor.with_native_stacks(diagnosis) : diagnosis);
    if (const Finding* slow = printer.new_straggler_in(diagnosis); slow != nullptr && monitor.claim_note(*slow))
      VerdictPrinter::tell_note(*slow);
    calm_looks = is_anyone_waiting || printer.has_open_notice() || monitor.has_open_state_lines() ? 0 : calm_looks + 1;
    alarm(0);
    std::this_thread::sleep_for(kTimeBetweenLooks + monitor.rest());
    alarm(kLongestLookSeconds);
  }
}

}  // namespace

int verdict(const fs::path& directory, const std::string& pid, const std::string& job, bool has_ended) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  std::signal(SIGALRM, SIG_DFL);
  alarm(kLongestLookSeconds);
  const fs::path lock = directory / fmt::format(".{}.lock", job);
  if (!become_the_watcher(lock, has_ended)) return kNothingFound;
  int status = kNothingFound;
  try {
    report_on_job_of(parse_number<std::uint32_t>(pid).value_or(0), directory);
  } catch (const std::runtime_error&) {
    status = kBadInput;  // the folder may be gone by now, and the job's stderr is no place to say so
  }
  trace::FilePlace(lock.c_str()).remove();
  return status;
}

}  // namespace whyhang::cli
