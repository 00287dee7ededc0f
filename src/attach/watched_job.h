// Looks at the ranks of a job again and again, and gives their traces as of the latest look.
#pragma once

#include <string>
#include <vector>
#include "attach/jobs.h"
#include "attach/to_trace/rank_trace.h"

namespace whyhang::attach {

struct RankTraceFile {
  std::string name;
  std::string bytes;
};

class WatchedJob {
 public:
  // `invocation` is alike for the jobs that are to be analyzed together.
  WatchedJob(FoundJob found, const ProcessTable& table, SymbolFinder& symbols, double timeout, std::string invocation);

  void look(const ProcessTable& table);
  // Stops each thread that was running, for the few milliseconds that its native stack takes.
  void add_native_stacks_of_running_threads();
  std::vector<RankTraceFile> traces() const;

  const FoundJob& found() const { return found_; }
  bool has_ended() const;
  bool is_making_progress() const;
  bool is_whole() const { return std::ssize(found_.ranks) + std::ssize(gone_) == found_.header().world_size; }
  const std::vector<RankHistory>& ranks() const { return ranks_; }

 private:
  RankIdentity identify(trace::Header header) const;
  void look_at_relatives(RankHistory& rank, const ProcessTable& table);

  FoundJob found_;
  SymbolFinder* symbols_;
  std::uint64_t timeout_ns_;
  std::string invocation_;
  std::vector<RankHistory> ranks_;
  std::vector<std::int32_t> gone_;
};

}  // namespace whyhang::attach
