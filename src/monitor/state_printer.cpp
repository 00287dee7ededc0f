#include "monitor/state_printer.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "analyzer/ingest/trace/state_line.h"
#include "trace/settings.h"

namespace whyhang {
namespace {

bool is_one_machines_part(const Job& job) {
  const auto is_elsewhere = [&](const Process& process) { return process.host != job.processes.front().host; };
  return std::ssize(job.processes) < job.world_size && std::ranges::none_of(job.processes, is_elsewhere);
}

// The longest wait of a rank that waits, or else the time since its last call.
Seconds time_still(const Process& process) {
  std::optional<Seconds> waited;
  for (const Thread& thread : process.threads) {
    if (thread.wait) waited = std::max(waited.value_or(0), thread.wait->duration);
  }
  for (const Member& member : process.members) {
    if (!member.head.calls.empty()) waited = std::max(waited.value_or(0), member.head.duration);
  }
  return waited.value_or(process.quiet_for());
}

void print_whole(const std::string& line) { std::fwrite(line.data(), 1, line.size(), stderr); }

}  // namespace

void StatePrinter::update(const Job& job, const JobFiles& files, Seconds timeout) {
  if (!trace::kStateLinesSetting.is_on() || !is_one_machines_part(job) || files.size() != job.processes.size()) return;
  is_open_ = false;
  for (std::size_t index = 0; index < files.size(); ++index) {
    const Process& process = job.processes[index];
    const Seconds still_for = time_still(process);
    const std::uint64_t calls = process.calls.empty() ? 0 : process.calls.back().order;
    const bool is_notable =
        process.has_ended() ? !process.ended_well() : still_for >= timeout || process.life == Life::stopped;
    auto printed = printed_.find(files[index].key());
    // What a rank was doing when it stalled says more than how it was then ended.
    if (printed != printed_.end() && (!is_notable || (process.has_ended() && calls != printed->second))) {
      print_whole(make_cleared_line(process));
      printed_.erase(std::exchange(printed, printed_.end()));
    }
    if (is_notable && printed == printed_.end()) {
      for (const std::string& line : make_state_lines(files[index], process, still_for)) print_whole(line);
      printed_[files[index].key()] = calls;
    }
    is_open_ = is_open_ || (is_notable && !process.has_ended());
  }
}

}  // namespace whyhang
