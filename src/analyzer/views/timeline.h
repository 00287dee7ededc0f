// What each rank did when, on one clock.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "analyzer/model/job.h"

namespace whyhang {

struct Span {
  Seconds start = 0;  // since 1970, by the clock of the job's first host
  Seconds duration = 0;
  std::string name;
  std::string place;  // "train.py:41"
  std::string group;
};

struct RankTimeline {
  GlobalRank rank{};
  std::string host;
  Seconds shift = 0;  // which was added to the times of its own clock
  std::vector<Span> steps;
  std::vector<Span> calls;  // a trace has their starts alone
  std::vector<Span> waits;  // from a call until the last of its counterparts, and those that never ended
};

// For the ranks that have traces.
std::vector<RankTimeline> lay_out_timeline(const Job& job);

// What to add to the time of each process's calls, which counts from its own start, for all to be on one clock.
std::map<const Process*, Seconds> align_clocks(const Job& job);

}  // namespace whyhang
