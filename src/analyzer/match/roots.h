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
inline bool is_due(const Root& root, Seconds timeout) { return root.is_certain() || has_stalled(root, timeout); }

// Those that may have made the call since: their snapshots are older than the wait, and they have gone on.
Participants absent_by_old_snapshots(const Root& root);

// Whether the ranks at a proven root may yet get out of it by themselves.
bool may_resolve(const Root& root);

}  // namespace whyhang
