#pragma once

#include <vector>

#include "analyzer/match/collectives.h"
#include "analyzer/match/root.h"

namespace whyhang {

// Mismatches and deaths, then the knots and sinks of the wait graph, without those that follow from an earlier one.
// Unproven roots are among them however young, since every running job has some.
std::vector<Root> find_roots(const Job& job, const Tolerated& tolerated = {});

// Whether the callers of an unproven root have waited that long. An open call with no wait in sight counts only while
// its process makes no other call.
bool has_stalled(const Root& root, Seconds timeout);

}  // namespace whyhang
