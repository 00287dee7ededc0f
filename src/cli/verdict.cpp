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

#include "analyzer/diagnose/diagnose.h"
#include "analyzer/ingest/trace/trace_watcher.h"
#include "monitor/agreement.h"
#include "monitor/native_stacks.h"
#include "monitor/rescue.h"
#include "monitor/shared_watch.h"
#include "monitor/state_printer.h"
#include "monitor/verdict_printer.h"
#include "report/wording.h"
#include "trace/private_files.h"
#include "trace/reader.h"
#include "trace/settings.h"

namespace whyhang::cli {
namespace {

namespace fs = std::filesystem;

// This process holds the job's stderr, which a launcher may wait for. So a folder that does not answer must end it.
constexpr unsigned kLongestLookSeconds = 120;
constexpr std::chrono::milliseconds kTimeBetweenLooks{300};
constexpr int kCalmLooksBeforeLeaving = 20;

// The newest of this host's processes with that id.
std::optional<fs::path> find_trace_of(const fs::path& directory, const std::string& pid) {
  std::array<char, sizeof(trace::Header::host)> host{};
  gethostname(host.data(), host.size() - 1);
  std::ranges::replace(host, '/', '_');
  std::optional<fs::path> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    const fs::path& path = entry.path();
    if (path.extension() == trace::kExtension &&
        path.filename().string().starts_with(fmt::format("{}-{}-", host.data(), pid)))
      found = std::max(found.value_or(path), path);
  }
  return found;
}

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

class Watch {
 public:
  Watch(fs::path directory, fs::path own_trace)
      : directory_(std::move(directory)), own_trace_(std::move(own_trace)), verdict_printer_(directory_) {
    std::istringstream(std::string(trace::kTimeoutSetting.read())) >> timeout_;
    if (!(timeout_ > 0)) timeout_ = kRunTimeout;
  }

  void run() {
    files_ = find_job_of(own_trace_);
    if (files_.empty()) return;
    first_trace_ = files_.front();

    for (int calm_looks = 0; calm_looks < kCalmLooksBeforeLeaving && !is_claimed(first_trace_, "told");) {
      const auto started = std::chrono::steady_clock::now();
      const Diagnosis diagnosis = look();
      if (!diagnosis.running) {
        conclude(diagnosis);
        return;
      }
      consider(diagnosis);
      calm_looks = is_anyone_waiting_ || verdict_printer_.has_open_notice() || state_printer_.has_open_state()
                       ? 0
                       : calm_looks + 1;
      alarm(0);
      std::this_thread::sleep_for(kTimeBetweenLooks + (10 * (std::chrono::steady_clock::now() - started)));
      alarm(kLongestLookSeconds);
    }
  }

 private:
  bool claim(std::string_view what) const { return claim_to_tell(first_trace_, what); }

  Diagnosis look() {
    files_ = find_job_of(own_trace_);
    std::vector<Job> jobs;
    jobs.push_back(watcher_.read(files_));
    state_printer_.update(jobs.front(), files_, timeout_);
    rescue_live_traces(jobs.front(), files_);
    is_anyone_waiting_ = std::ranges::any_of(jobs.front().processes, [](const Process& process) {
      const auto is_lasting = [](const Thread& thread) { return thread.wait && thread.wait->lasting; };
      return !process.has_ended() &&
             (std::ranges::any_of(process.threads, is_lasting) ||
              std::ranges::any_of(process.members, [](const Member& member) { return member.head.lasting; }));
    });
    return diagnose(jobs, timeout_, allowances_);
  }

  void consider(const Diagnosis& diagnosis) {
    if (diagnosis.verdict == Verdict::healthy) verdict_printer_.tell_all_clear();
    if (!agreement_.confirms(diagnosis) || !verdict_printer_.is_news(diagnosis)) return;
    const Finding& root = diagnosis.findings.front();
    // A stall may clear and another come, so those are told apart by how far the job had got.
    if (!claim(root.basis != Basis::stall ? "told"
                                          : fmt::format("stall-{}", trace::read_header(first_trace_).records_begun)))
      return;
    const bool has_more = trace::kNativeStacksSetting.is_on() && ask_for_native_stacks(root, {&files_, 1});
    const Diagnosis fuller = has_more ? look() : Diagnosis{};
    verdict_printer_.tell(fuller.findings.empty() ? diagnosis : fuller);
  }

  void conclude(const Diagnosis& diagnosis) {
    if (diagnosis.verdict == Verdict::healthy) verdict_printer_.tell_all_clear();
    if (has_alarm(diagnosis) && !verdict_printer_.has_open_notice() && claim("told"))
      verdict_printer_.conclude(diagnosis);
  }

  fs::path directory_;
  fs::path own_trace_;
  fs::path first_trace_;
  JobFiles files_;
  VerdictPrinter verdict_printer_;
  StatePrinter state_printer_;
  TraceWatcher watcher_;
  Allowances allowances_ = readable_allowances();
  Seconds timeout_ = 0;
  Agreement agreement_;
  bool is_anyone_waiting_ = false;
};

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
    if (const auto trace = find_trace_of(directory, pid)) Watch(directory, *trace).run();
  } catch (const std::runtime_error&) {
    status = kBadInput;  // the folder may be gone by now, and the job's stderr is no place to say so
  }
  trace::FilePlace(lock.c_str()).remove();
  return status;
}

}  // namespace whyhang::cli
