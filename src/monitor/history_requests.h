// Healthy hosts keep their histories to themselves. This asks for them where the hosts' counters disagree, and where a
// finding may rest on old snapshots.
#pragma once

#include <chrono>
#include <deque>
#include <unordered_map>

#include "analyzer/ingest/trace/trace_location.h"
#include "analyzer/model/job.h"

namespace whyhang {

class HistoryRequests {
 public:
  using Clock = std::chrono::steady_clock;
  enum class When : std::uint8_t { hosts_disagree, always };

  explicit HistoryRequests(When when) : when_(when) {}

  // After each read of the job. Returns whether it has asked.
  bool update(const Job& job, const JobFiles& files, bool has_alarm, Clock::time_point now = Clock::now());

 private:
  // Each kind of doubt is followed up for a while, and then ever more rarely for as long as it stays.
  struct Inquiry {
    Clock::time_point until;
    Clock::time_point next;
    Clock::duration rest{};

    bool goes_on(bool is_in_doubt, Clock::duration length, Clock::time_point now);
  };

  bool do_digests_differ(const JobFiles& files, Clock::time_point now);
  bool is_one_rank_always_late(const JobFiles& files);

  When when_;
  Clock::time_point next_comparison_;
  Clock::time_point next_request_;
  std::deque<std::pair<Clock::time_point, std::unordered_map<std::uint64_t, std::uint32_t>>> digests_;
  std::vector<std::uint64_t> late_;  // the keys of their traces, ascending
  Inquiry alarm_;
  Inquiry mismatch_;
  Inquiry straggler_;
  bool is_inquiring_ = false;
};

}  // namespace whyhang
