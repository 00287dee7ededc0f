// What a healthy host tells of its traces. See CountersHead.
#pragma once

#include "trace/snapshots/live_trace.h"

namespace whyhang::trace {

// Where the previous counters left off in one trace.
struct CountedUpTo {
  std::uint64_t records_begun;
  std::uint64_t beats_waited;
  std::uint64_t time_ns;
};

class Counters {
 public:
  Counters(std::size_t processes, Arena& arena)
      : milestones_(arena.resource()), shares_(processes, kUnknownShare, arena.resource()) {}

  void add(std::size_t slot, const LiveTrace& trace, CountedUpTo& counted);
  Bytes finish(std::uint16_t minute);

 private:
  std::pmr::vector<Milestone> milestones_;
  std::pmr::vector<std::uint8_t> shares_;
};

// Changes when a process gets what a reader needs even while all is well: a new group and its first calls, a new model,
// or a first anomaly.
std::uint64_t digest_of_structure(const Header& header, const Tables& tables);

}  // namespace whyhang::trace
