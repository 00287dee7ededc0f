// The state of a whole job, for reports that show more than the findings.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "analyzer/match/mesh.h"
#include "analyzer/model/finding.h"
#include "analyzer/model/job.h"
#include "analyzer/views/buckets.h"

namespace whyhang {

struct UserFrame {
  std::string file;
  std::string function;
  std::uint32_t line = 0;

  auto operator<=>(const UserFrame&) const = default;
};

// What each rank is doing, with ranks that do the same folded together, and which of those groups waits for which.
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

struct CallCell {
  bool is_known = false;
  std::string call;   // with its arguments, or else why there is none
  std::string place;  // "train.py:41"

  auto operator<=>(const CallCell&) const = default;
};

// Ranks with equal calls share one.
struct CallColumn {
  Ranks ranks;
  bool is_culprit = false;
  std::vector<CallCell> cells;
};

// The collectives of a group's ranks side by side: the last ones, or those around the place where they first differ.
struct CallTable {
  std::string communicator;
  std::uint64_t first_index = 0;
  std::optional<std::uint64_t> divergence;
  std::vector<CallColumn> columns;  // the culprits first, then the commonest
};

// Of the few communicators that say most about `root`. Where that is null, ranks that lag have not diverged.
std::vector<CallTable> list_recent_calls(const Job& job, const Finding* root);

struct Overview {
  std::vector<ModelBuckets> models;
  std::vector<RankGroup> groups;
  std::vector<CallTable> calls;
  Mesh mesh;
};

// The first finding, if it is an error.
const Finding* root_cause_in(const Diagnosis& diagnosis);
// The one that the root cause is about, or else the last.
const Job& job_in_question(std::span<const Job> jobs, const Diagnosis& diagnosis);
Overview survey(std::span<const Job> jobs, const Diagnosis& diagnosis);

struct Excerpt {
  std::uint32_t first_line = 0;
  std::vector<std::string> lines;
};

// Empty unless the file still has the line that the location quotes.
Excerpt excerpt_around(const Location& location);

}  // namespace whyhang
