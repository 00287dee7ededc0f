#include "monitor/live_report.h"

#include <fmt/format.h>

#include <iostream>
#include <random>

#include "analyzer/diagnose/attempts.h"
#include "report/report.h"
#include "trace/private_files.h"

namespace whyhang {

LiveReport::LiveReport(ReportOptions options, std::filesystem::path traces)
    : options_(std::move(options)), traces_(std::move(traces)) {
  if (options_.file.empty()) return;
  std::error_code error;
  const std::filesystem::file_status status = symlink_status(options_.file, error);
  is_replaceable_ = !exists(status) || is_regular_file(status);
  if (is_fifo(std::filesystem::status(options_.file, error))) return;  // to open it would end its reader's input
  const ReportSink trial(options_);
  struct stat made{};
  if (is_replaceable_ && stat(options_.file.c_str(), &made) == 0) own_inode_ = made.st_ino;
}

void LiveReport::update(Diagnosis diagnosis, const JobMonitor& monitor) {
  using namespace std::chrono_literals;
  constexpr int kRestPerWritingTime = 20;
  if (!is_replaceable_) return;
  for (const auto& [job, past] : monitor.past_jobs()) {
    for (Finding finding : past.findings) {
      if (past.was_restarted) mark_as_restarted(finding);
      diagnosis.verdict = std::max(diagnosis.verdict, finding.verdict);
      diagnosis.findings.push_back(std::move(finding));
    }
  }
  std::ranges::stable_sort(diagnosis.findings, std::greater{}, &Finding::severity);
  std::string gist(name_of(diagnosis.verdict));
  for (const Finding& finding : diagnosis.findings) gist += gist_of(finding);
  const auto started = std::chrono::steady_clock::now();
  if (std::exchange(gist_, gist) == gist && started < due_) return;
  write(diagnosis, monitor);
  due_ = started +
         std::max<std::chrono::nanoseconds>(2s, kRestPerWritingTime * (std::chrono::steady_clock::now() - started));
}

// Where the copies share the file, another has replaced it or soon will.
void LiveReport::withdraw() {
  struct stat status{};
  if (own_inode_ && lstat(options_.file.c_str(), &status) == 0 && status.st_ino == own_inode_)
    trace::FilePlace(options_.file.c_str()).remove();
  own_inode_.reset();
  gist_.clear();
}

void LiveReport::conclude(const Diagnosis& diagnosis, const JobMonitor& monitor) {
  if (!options_.file.empty() || needs_stdout_alone()) write(diagnosis, monitor);
}

// A reader never sees half a report. The mode follows the umask, since node_exporter runs as another user.
void LiveReport::write(const Diagnosis& diagnosis, const JobMonitor& monitor) {
  const std::string text = render_report({diagnosis, {traces_}}, options_, monitor.jobs());
  const mode_t mask = umask(0);
  umask(mask);
  const auto fill = [&](const trace::Descriptor& file) {
    struct stat status{};
    if (fstat(file.get(), &status) == 0) own_inode_ = status.st_ino;
    fchmod(file.get(), 0666U & ~mask);
    return file.write_at(text.data(), text.size());
  };
  if (is_replaceable_ &&
      trace::FilePlace(options_.file.c_str()).replace(fill, fmt::format(".{:x}.part", std::random_device()())))
    return;
  try {
    if (options_.file.empty()) std::cout << text << std::flush;
    ReportSink(options_).copy_into_file(text);
  } catch (const UsageError& error) {
    if (!std::exchange(has_warned_, true)) std::cerr << fmt::format("whyhang: {}\n", printable(error.what()));
  }
}

}  // namespace whyhang
