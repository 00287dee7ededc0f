// The sentences that the formats share.
#pragma once

#include <string>

#include "cli/report/report.h"

namespace whyhang::cli {

bool has_alarm(const Diagnosis& diagnosis);
bool has_evidence(const Diagnosis& diagnosis);
// "error[rank-stuck]"
std::string label_of(const Finding& finding);
// The verdict in a sentence, for a report that no finding speaks for.
std::string headline(const Report& report);
// "3 of 3 ranks; recorded fault; traces in whyhang-traces"
std::string describe_evidence(const Report& report);
// "node-a pid 4112", "wait for rank 1"
std::string describe_role(const Finding& finding, const Location& location);
// "ranks 0, 2: all_reduce of bucket 0"
std::string describe_location(const Location& location);
// "train.py:41"
std::string name_line(const Location& location);

}  // namespace whyhang::cli
