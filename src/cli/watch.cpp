#include <fmt/format.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <thread>

#include "analyzer/load/evidence.h"
#include "analyzer/views/overview.h"
#include "cli/options.h"
#include "monitor/job_monitor.h"
#include "report/page.h"
#include "report/wording.h"

namespace whyhang::cli {
namespace {

constexpr std::size_t kLinesBesideRows = 7;

struct Screen {
  bool redraws = false;
  std::size_t max_rows = 40;
  std::size_t width = std::string::npos;
};

Screen measure_screen(bool once) {
  winsize size{};
  if (once || !is_capable_terminal(stdout)) return {};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) size = {24, 80};
  return {true, std::max<std::size_t>(size.ws_row, kLinesBesideRows + 1) - kLinesBesideRows, size.ws_col - 1U};
}

struct Look {
  Report report;
  std::vector<RankGroup> groups;
  bool has_ended = false;
};

// A job that starts later takes the place of the one that is shown.
TraceFiles find_newest_job(const std::filesystem::path& directory, const TraceFiles& earlier) {
  TraceFiles files = find_trace_files({&directory, 1}, "", earlier);
  if (!files.jobs.empty()) files.jobs.erase(files.jobs.begin(), files.jobs.end() - 1);
  return files;
}

Look take_look(JobMonitor& monitor, const std::filesystem::path& directory) {
  Look look{{monitor.look(), {directory}}};
  if (monitor.jobs().empty()) return look;
  const Job& job = monitor.jobs().back();
  look.groups = group_ranks(job, root_cause_in(look.report.diagnosis));
  look.has_ended = !job.processes.empty() && std::ranges::all_of(job.processes, &Process::has_ended);
  return look;
}

Row row_of(const RankGroup& group) {
  constexpr std::size_t kWidestRanks = 24;
  const auto fold = [](const Ranks& ranks) {
    std::string text = ranges_of(ranks);
    if (text.size() <= kWidestRanks) return text;
    return fmt::format("{}, ... ({})", text.substr(0, text.rfind(", ", kWidestRanks / 2)), ranks.size());
  };
  return {
      fold(group.ranks),
      group.step ? std::to_string(*group.step) : "-",
      group.state,
      group.waited ? fmt::format("{:.0f} s", *group.waited) : "",
      fold(group.awaited),
      group.call,
      group.frames.empty() ? "" : fmt::format("{}:{}", base_name(group.frames.back().file), group.frames.back().line)};
}

std::string draw(const Look& look, const Screen& screen) {
  Page page{Palette(stdout)};
  page.limit_width(screen.width);
  if (look.groups.empty()) {
    page.line("no traces in " + display_path(look.report.sources.front().string()) + " yet");
    return page.take();
  }
  std::vector<Row> rows{{"RANKS", "STEP", "STATE", "WAITED", "FOR", "CALL", "LINE"}};
  std::vector<Ink> inks{Ink::plain};
  const std::size_t shown = std::min(look.groups.size(), screen.max_rows);
  for (std::size_t index = 0; index < shown; ++index) {
    rows.push_back(row_of(look.groups[index]));
    inks.push_back(look.groups[index].is_culprit ? Ink::red : Ink::plain);
  }
  page.table(rows, inks);
  if (shown < look.groups.size()) page.line(fmt::format("  and {} more groups of ranks", look.groups.size() - shown));
  page.line("");
  if (has_alarm(look.report.diagnosis)) {
    const Finding& root = look.report.diagnosis.findings.front();
    page.line(ink_for(root.severity), label_of(root), ": " + root.summary);
  } else {
    page.line(headline(look.report));
  }
  page.line("  evidence: " + describe_evidence(look.report));
  return page.take();
}

// A log gets a new table when ranks move, not whenever a wait grows longer.
std::string gist_of_look(const Look& look) {
  std::string gist(name_of(look.report.diagnosis.verdict));
  for (const RankGroup& group : look.groups)
    gist += fmt::format("\n{} {} {} {}", ranges_of(group.ranks), group.step.value_or(0), group.state, group.call);
  return gist;
}

}  // namespace

int watch(const JobOptions& options, bool once) {
  if (!std::filesystem::is_directory(options.directory)) {
    throw UsageError(options.directory.string() +
                     " is no folder; give the one that the job records into, its WHYHANG_DIR or -o");
  }
  JobMonitor monitor(
      {.find_traces = [&](const TraceFiles& earlier) { return find_newest_job(options.directory, earlier); },
       .timeout = options.timeout.value_or(kRunTimeout),
       .allowances = options.allowances,
       .only_reads = true,
       .asks = HistoryRequests::When::always});
  std::string shown_gist;
  std::ptrdiff_t shown_lines = 0;
  // It takes two reads to tell who is alive.
  for (bool is_first = true;; is_first = false) {
    const Look look = take_look(monitor, options.directory);
    if (!is_first || look.has_ended) {
      const Screen screen = measure_screen(once);
      const std::string frame = draw(look, screen);
      if (const std::string gist = gist_of_look(look); screen.redraws || gist != shown_gist) {
        const std::string lead = shown_lines == 0 ? ""
                                 : screen.redraws ? fmt::format("\x1b[{}A\r\x1b[J", shown_lines)
                                                  : "\n";
        fmt::print("{}{}", lead, frame);
        std::fflush(stdout);
        shown_gist = gist;
        shown_lines = std::ranges::count(frame, '\n');
      }
      if (once || look.has_ended) return exit_code_for(look.report.diagnosis, Severity::error);
    }
    std::this_thread::sleep_for(is_first ? kTimeBetweenReads : kTimeBetweenReads + monitor.rest());
  }
}

}  // namespace whyhang::cli
