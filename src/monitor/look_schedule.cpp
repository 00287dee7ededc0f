#include "monitor/look_schedule.h"

#include <algorithm>

#include "monitor/live_traces.h"
#include "trace/private_files.h"

namespace whyhang {
namespace {

std::uint64_t nanoseconds_in(LookSchedule::Clock::duration duration) {
  return std::chrono::duration_cast<std::chrono::nanoseconds>(duration).count();
}

}  // namespace

void LookSchedule::begin_look() {
  look_began_ = Clock::now();
  processor_time_ = std::clock();
  live_files_.clear();
}

void LookSchedule::follow(const Job& job, const JobFiles& files) {
  const std::string host = own_host();
  for (std::size_t index = 0; files.size() == job.processes.size() && index < files.size(); ++index) {
    const Process& process = job.processes[index];
    if (process.host == host && !process.has_ended()) live_files_.push_back(files[index].live_file());
  }
}

// On a machine that the job keeps busy, a look takes far longer than its processor time.
void LookSchedule::end_look() {
  constexpr int kRestPerProcessorTime = 10;
  const std::chrono::milliseconds used((std::clock() - processor_time_) / (CLOCKS_PER_SEC / 1000));
  const Clock::time_point now = Clock::now();
  rest_ =
      std::max(used * kRestPerProcessorTime, std::chrono::duration_cast<std::chrono::milliseconds>(now - look_began_));
  next_look_ = now + rest_;
}

bool LookSchedule::is_due(Clock::time_point now) {
  constexpr int kLooksForAProof = 6;  // three, and as many for other hosts to catch up
  const Clock::time_point previous_peek = std::exchange(peeked_, now);
  std::uint64_t records = 0;
  for (const std::filesystem::path& path : live_files_) {
    std::uint64_t own = 0;
    trace::Descriptor::open(path.c_str(), O_RDONLY | O_NONBLOCK)
        .read_at(&own, sizeof own, offsetof(trace::Header, records_begun));
    records += own;
  }
  if (const std::uint64_t before = std::exchange(records_, records); before != records) {
    if (before != 0) pauses_.add(nanoseconds_in(previous_peek - progress_), nanoseconds_in(now.time_since_epoch()));
    progress_ = now;
    looks_in_stall_ = 0;
  }
  const bool has_stalled = records != 0 && nanoseconds_in(now - progress_) >= pauses_.stall_after_ns();
  if (!has_stalled || looks_in_stall_ == kLooksForAProof) return now >= next_look_;
  ++looks_in_stall_;
  return true;
}

}  // namespace whyhang
