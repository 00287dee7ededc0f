// When a watcher reads the traces again. It rests long enough to take about a tenth of a core, which for a wide job is
// long. So meanwhile it peeks at the counters of this host's ranks, and looks at once when they have stalled.
#pragma once

#include <chrono>
#include <ctime>
#include <filesystem>
#include <vector>

#include "analyzer/ingest/trace/trace_location.h"
#include "analyzer/model/job.h"
#include "trace/snapshots/pauses.h"

namespace whyhang {

class LookSchedule {
 public:
  using Clock = std::chrono::steady_clock;

  void begin_look();
  // `job` was read from `files`.
  void follow(const Job& job, const JobFiles& files);
  void end_look();

  std::chrono::milliseconds rest() const { return rest_; }
  // Call it a few times a second.
  bool is_due(Clock::time_point now = Clock::now());

 private:
  Clock::time_point look_began_;
  std::clock_t processor_time_ = 0;
  std::chrono::milliseconds rest_{};
  Clock::time_point next_look_;

  std::vector<std::filesystem::path> live_files_;
  std::uint64_t records_ = 0;
  Clock::time_point peeked_;
  Clock::time_point progress_;
  trace::UsualPauses pauses_;
  int looks_in_stall_ = 0;
};

}  // namespace whyhang
