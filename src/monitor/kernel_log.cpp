#include "monitor/kernel_log.h"

#include <fmt/format.h>

#include <array>
#include <ctime>
#include <fstream>

#include "analyzer/model/words.h"
#include "monitor/live_traces.h"

namespace whyhang {
namespace {

constexpr std::string_view kFolderOfKernelLogs = "kernel";
constexpr std::size_t kLargestKernelLog = 64 << 10;

}  // namespace

KernelLog::KernelLog(const std::filesystem::path& directory, const std::string& invocation)
    : source_(trace::Descriptor::open("/dev/kmsg", O_RDONLY | O_NONBLOCK)),
      path_(directory / kFolderOfKernelLogs / (invocation + ".log")) {
  lseek(source_.get(), 0, SEEK_END);
}

// Each read gives one record: "LEVEL,NUMBER,TIME,FLAGS;TEXT", and then lines of attributes.
void KernelLog::save_news() {
  constexpr int kRecordsAtATime = 1000;
  const std::size_t before = saved_.size();
  std::array<char, 8192> record{};
  for (int count = 0; source_ && count < kRecordsAtATime; ++count) {
    const ssize_t size = read(source_.get(), record.data(), record.size());
    if (size < 0 && errno == EPIPE) continue;  // older ones were overwritten
    if (size <= 0) break;
    const std::string_view text = Cursor({record.data(), static_cast<std::size_t>(size)}).after(";").word("\n");
    if (saved_.size() < kLargestKernelLog && kernel_event_in(Cursor(text)))
      saved_ +=
          fmt::format("{} {} kernel: {}\n", spell_time(static_cast<double>(std::time(nullptr))), own_host(), text);
  }
  // Another job's event must not leave a folder behind.
  std::error_code error;
  if (saved_.size() == before || !is_directory(path_.parent_path().parent_path(), error)) return;
  trace::FilePlace(path_.c_str(), true).replace([&](const trace::Descriptor& file) {
    return file.write_at(saved_.data(), saved_.size());
  });
}

std::vector<LoggedRun> read_kernel_logs(const TraceFiles& files) {
  std::vector<LoggedRun> logs;
  if (files.jobs.empty()) return logs;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(files.lowest_rank.file().parent_path() / kFolderOfKernelLogs, error),
       end;
       !error && entry != end; entry.increment(error)) {
    if (!files.invocations.contains(entry->path().stem()) || !entry->is_regular_file(error)) continue;
    MachineLines lines;
    std::ifstream file(entry->path());
    for (std::string line; std::getline(file, line);) lines.add_line(Cursor(line), 0);
    logs.push_back({.machines = lines.finish(entry->path())});
  }
  return logs;
}

}  // namespace whyhang
