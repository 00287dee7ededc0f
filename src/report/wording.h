// The sentences that the formats share.
#pragma once

#include <string>

#include "report/report.h"

namespace whyhang {

bool has_alarm(const Diagnosis& diagnosis);
bool has_evidence(const Diagnosis& diagnosis);
// "error[rank-stuck]"
std::string label_of(const Finding& finding);
// The verdict in a sentence, for a report that no finding speaks for.
std::string headline(const Report& report);
// "3 of 3 ranks; recorded fault; traces in whyhang-traces"
std::string describe_evidence(const Report& report);
// The remarks, without those that a finding already makes.
std::vector<std::string> untold_remarks(const Diagnosis& diagnosis);

// For a column: "ranks 0-2, 5", "384 ranks (0-23, ...)"
std::string name_ranks_briefly(const Ranks& ranks);

bool has_any_file(const std::vector<Location>& locations);

// Empty where the source line says the same, as `dist.barrier()` does for "barrier".
std::string label_beside_source(const Location& location);

// "node-a pid 4112", "wait for rank 1"
std::string describe_role(const Finding& finding, const Location& location);
// "ranks 0, 2: all_reduce of bucket 0"
std::string describe_location(const Location& location);
// "train.py:41"
std::string name_line(const Location& location);

}  // namespace whyhang
