// What each rank is doing, with ranks that do the same folded together, and which of those groups waits for which.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analyzer/model/finding.h"
#include "analyzer/model/job.h"

namespace whyhang {

struct UserFrame {
  std::string file;
  std::string function;
  std::uint32_t line = 0;

  auto operator<=>(const UserFrame&) const = default;
};

struct RankGroup {
  Ranks ranks;
  bool is_culprit = false;
  std::optional<std::uint32_t> step;
  std::string state;              // "waiting", "blocked on a lock", "exited"
  std::string call;               // "all_reduce of bucket 0", or "after barrier" outside any
  std::string communicator;       // of the call that it waits in; empty if its ranks wait in several
  std::optional<Seconds> waited;  // the longest
  std::vector<UserFrame> frames;  // outermost first
  Ranks awaited;
  std::set<std::size_t> waits_for;  // the groups of those
};

// The culprits of `root`, which may be null, come first. The rest are in the order of their lowest ranks.
std::vector<RankGroup> group_ranks(const Job& job, const Finding* root);

}  // namespace whyhang
