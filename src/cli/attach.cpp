// Each look at the ranks becomes a trace, and those are analyzed like any others until there is a verdict.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <thread>

#include "analyzer/diagnose/diagnose.h"
#include "analyzer/ingest/trace/state_line.h"
#include "analyzer/model/words.h"
#include "attach/watched_job.h"
#include "attach/without_memory.h"
#include "cli/options.h"
#include "cli/progress_line.h"
#include "report/report.h"
#include "trace/private_files.h"

namespace whyhang::cli {
namespace {

using attach::Pid;
using Paths = std::vector<std::filesystem::path>;

constexpr std::chrono::milliseconds kTimeBetweenTwoLooks{500};

std::vector<Pid> choose_processes(const std::vector<Pid>& given, const attach::ProcessTable& table) {
  std::vector<Pid> chosen;
  for (const Pid process : given) {
    if (!table.all().contains(process))
      throw UsageError(
          fmt::format("there is no process {}; give the pid of the launcher or of the ranks, or none at all", process));
    chosen.push_back(process);
    std::ranges::copy(table.descendants_of(process), std::back_inserter(chosen));
  }
  for (const auto& [process, status] : table.all()) {
    if (given.empty() && (geteuid() == 0 || attach::user_of(process) == geteuid())) chosen.push_back(process);
  }
  std::ranges::sort(chosen);
  chosen.erase(std::ranges::unique(chosen).begin(), chosen.end());
  return chosen;
}

[[noreturn]] void ask_which_job(const std::vector<attach::FoundJob>& jobs) {
  for (const attach::FoundJob& job : jobs) std::cerr << "  " << printable(job.describe()) << '\n';
  throw UsageError(fmt::format("{} jobs are running here; give one of these pids", jobs.size()));
}

std::filesystem::path save_for_now(ScratchFolder& scratch, std::string_view bytes, const std::string& name) {
  ByteStream stream([&](std::span<char> buffer) {
    const std::size_t count = bytes.copy(buffer.data(), buffer.size());
    bytes.remove_prefix(count);
    return count;
  });
  return scratch.save(stream, name);
}

void save_in(const std::filesystem::path& folder, const std::string& name, const std::string& bytes) {
  const std::filesystem::path path = folder / name;
  if (!trace::FilePlace(path.c_str(), true).replace([&](const trace::Descriptor& file) {
        return file.write_at(bytes.data(), bytes.size());
      }))
    throw UsageError(
        fmt::format("cannot write {}: {}; give -o another folder", path.string(), trace::describe_file_error(errno)));
}

class Attachment {
 public:
  Attachment(const AttachOptions& options, const JobOptions& job, const ReportOptions& report)
      : options_(options),
        job_(job),
        timeout_(job.timeout.value_or(kAttachTimeout)),
        sink_(report),
        has_report_file_(!report.file.empty()) {}

  int read_memory(attach::FoundProcesses found, const attach::ProcessTable& table, attach::SymbolFinder& symbols) {
    const std::string invocation = fmt::format("attach-{}", attach::unix_time_ns());
    for (attach::FoundJob& job : found.jobs) jobs_.emplace_back(std::move(job), table, symbols, timeout_, invocation);
    look_until_it_is_clear();
    if (job_.native_stacks) {
      for (attach::WatchedJob& job : jobs_) job.add_native_stacks_of_running_threads();
      judge();
    }
    if (options_.output == "-") return print_state_lines();
    for (const attach::RankTraceFile& file : options_.output.empty() ? std::vector<attach::RankTraceFile>() : files_)
      save_in(options_.output, file.name, file.bytes);
    if (!options_.output.empty() && !has_report_file_ && !std::ranges::all_of(jobs_, &attach::WatchedJob::is_whole)) {
      std::cerr << printable(fmt::format("whyhang: saved {} of {}; once all hosts have, run `whyhang analyze {}`",
                                         files_.size(), count_of(diagnosis_.ranks_expected, "rank"),
                                         options_.output.string()))
                << '\n';
      return kNothingFound;
    }
    add_remarks(found.unread);
    return deliver({std::string(trace::text_of(jobs_.front().found().header().host))}, "read from outside,");
  }

  // Two reports of RAS tell a rank that is stuck from one that is slow.
  int do_without_memory(const std::vector<attach::UnreadProcess>& processes) {
    constexpr Seconds kShortestLook = 1.1;  // the time of a report is in whole seconds
    std::string ras = attach::ask_ras(processes);
    const std::vector<std::string> states =
        attach::describe_states(processes, ras.empty() ? kShortestLook : std::max(timeout_, kShortestLook));
    Paths sources = attach::find_dumps_and_logs(processes);
    Paths paths = sources;
    if (!ras.empty()) {
      ras += attach::ask_ras(processes);
      paths.push_back(save_for_now(*scratch_, ras, "RAS"));
      sources.emplace_back("NCCL's RAS");
      if (options_.output == "-") std::cout << ras;
      if (options_.output != "-" && !options_.output.empty())
        save_in(options_.output, fmt::format("ras-{}.txt", attach::unix_time_ns()), ras);
    }
    try {
      evidence_ = gather_evidence(paths, {});
      choose_jobs(evidence_);
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the job's output need not tell of a hang
    }
    diagnosis_ = diagnose(evidence_.jobs, timeout_, job_.allowances);
    if (diagnosis_.verdict == Verdict::healthy) diagnosis_.verdict = Verdict::inconclusive;
    diagnosis_.remarks.push_back(attach::explain_refusal(processes.front()));
    std::ranges::copy(states, std::back_inserter(diagnosis_.remarks));
    return deliver(evidence_.jobs.empty() ? Paths{"/proc"} : sources,
                   evidence_.jobs.empty() ? "states" : evidence_.kind);
  }

  int say_that_nothing_was_found() {
    diagnosis_.remarks = {options_.processes.empty()
                              ? "none of your processes on this machine is a rank; run whyhang on a node of the job"
                              : "neither that process nor its descendants are ranks yet; give the pid of the launcher"};
    return deliver({"/proc"}, "states");
  }

 private:
  void look_until_it_is_clear() {
    ProgressLine progress;
    const auto look = [&] {
      const attach::ProcessTable table;
      for (attach::WatchedJob& job : jobs_) job.look(table);
    };
    look();
    const auto started = std::chrono::steady_clock::now();
    for (bool is_last = false; !is_last;) {
      std::this_thread::sleep_for(kTimeBetweenTwoLooks);
      looked_for_ = std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
      look();
      judge();
      // A rank that has yet to reach its call may change the blame, and a longer look may explain a stall.
      const bool has_finding = std::ranges::any_of(diagnosis_.findings, [](const Finding& finding) {
        return finding.verdict >= Verdict::failed && !finding.may_sharpen && finding.code != Code::stall_unexplained;
      });
      const auto needs_no_more = [](const attach::WatchedJob& job) {
        return job.has_ended() || job.is_making_progress();
      };
      is_last = has_finding || looked_for_ >= timeout_ || std::ranges::all_of(jobs_, needs_no_more);
      progress.show(fmt::format("whyhang: looking at the job, {:.0f} of at most {:.0f} s", looked_for_, timeout_));
    }
  }

  void judge() {
    scratch_ = std::make_unique<ScratchFolder>();
    files_.clear();
    paths_.clear();
    for (const attach::WatchedJob& job : jobs_) std::ranges::move(job.traces(), std::back_inserter(files_));
    for (const attach::RankTraceFile& file : files_) paths_.push_back(save_for_now(*scratch_, file.bytes, file.name));
    evidence_ = gather_evidence(paths_, {});
    const Pid first = jobs_.front().found().header().pid;
    for (Job& job : evidence_.jobs)
      job.root_folder = attach::shares_namespace(first, "mnt") ? "" : attach::path_in_proc(first, "root");
    diagnosis_ = diagnose(evidence_.jobs, timeout_, job_.allowances);
  }

  int print_state_lines() const {
    for (const std::filesystem::path& path : paths_) {
      const Evidence alone = gather_evidence({&path, 1}, {});
      // Each line is written in one piece, since the hosts may share the pipe.
      for (const Job& job : alone.jobs) {
        for (const std::string& line : make_state_lines(path, job.processes.front(), std::ceil(timeout_)))
          std::cout << line << std::flush;
      }
    }
    return kNothingFound;
  }

  void add_remarks(const std::vector<attach::UnreadProcess>& unread) {
    std::vector<std::string>& remarks = diagnosis_.remarks;
    const bool is_calm = diagnosis_.verdict <= Verdict::hazard;
    if (std::ranges::all_of(jobs_, &attach::WatchedJob::has_ended)) {
      remarks.emplace_back("the job ended while it was read");
    } else if (is_calm && std::ranges::all_of(jobs_, &attach::WatchedJob::is_making_progress)) {
      remarks.insert(remarks.begin(), "the job is making progress: every rank has made calls while it was read");
    } else if (is_calm) {
      if (diagnosis_.verdict == Verdict::healthy) diagnosis_.verdict = Verdict::inconclusive;
      remarks.push_back(fmt::format(
          "some ranks made no call in {:.0f} s, and may be at work; a higher --timeout looks for longer", looked_for_));
    }
    if (!std::ranges::all_of(jobs_, &attach::WatchedJob::is_whole))
      remarks.emplace_back(
          "not every rank is here: run `whyhang attach -o DIR` on each host, and then `whyhang analyze DIR`");
    const auto refused =
        std::ranges::find_if(unread, [](const attach::UnreadProcess& process) { return process.error != 0; });
    if (refused != unread.end()) remarks.push_back(attach::explain_refusal(*refused));
    for (const attach::MappedFile& file : jobs_.front().found().ranks.front().reader.files()) {
      if (file.path.ends_with(trace::kExtension))
        remarks.emplace_back("this job runs under whyhang, so `whyhang analyze` on its traces says more");
    }
  }

  int deliver(Paths sources, std::string kind) {
    Report report{std::move(diagnosis_), std::move(sources), std::nullopt, std::move(kind)};
    if (options_.buckets) report.buckets = list_buckets(evidence_.jobs);
    return sink_.deliver(std::move(report), evidence_.jobs);
  }

  const AttachOptions& options_;
  const JobOptions& job_;
  Seconds timeout_;
  ReportSink sink_;
  bool has_report_file_;
  std::vector<attach::WatchedJob> jobs_;
  std::unique_ptr<ScratchFolder> scratch_ = std::make_unique<ScratchFolder>();
  std::vector<attach::RankTraceFile> files_;
  Paths paths_;
  Evidence evidence_;
  Diagnosis diagnosis_;
  Seconds looked_for_ = 0;
};

}  // namespace

int attach_to_job(const AttachOptions& options, const JobOptions& job, const ReportOptions& report) {
  const attach::ProcessTable table;
  attach::SymbolFinder symbols;
  attach::FoundProcesses found = attach::find_jobs(choose_processes(options.processes, table), table, symbols);
  if (options.processes.empty() && found.jobs.size() > 1) ask_which_job(found.jobs);
  Attachment attachment(options, job, report);
  if (!found.jobs.empty()) return attachment.read_memory(std::move(found), table, symbols);
  return found.unread.empty() ? attachment.say_that_nothing_was_found() : attachment.do_without_memory(found.unread);
}

}  // namespace whyhang::cli
