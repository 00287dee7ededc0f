// The state of a whole job, for reports that show more than the findings.
#pragma once

#include <span>

#include "analyzer/views/buckets.h"
#include "analyzer/views/rank_groups.h"
#include "analyzer/views/recent_calls.h"

namespace whyhang {

struct Overview {
  std::vector<ModelBuckets> models;
  std::vector<RankGroup> groups;
  std::vector<CallTable> calls;
};

// The first finding, if it is an error.
const Finding* root_cause_in(const Diagnosis& diagnosis);
// Of the job that the root cause is about, or else of the last.
Overview survey(std::span<const Job> jobs, const Diagnosis& diagnosis);

struct Excerpt {
  std::uint32_t first_line = 0;
  std::vector<std::string> lines;
};

// Empty unless the file still has the line that the location quotes.
Excerpt excerpt_around(const Location& location);

}  // namespace whyhang
