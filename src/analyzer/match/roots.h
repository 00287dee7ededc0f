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

// An absent rank may have made the call since, if its snapshot is older than the wait and it has gone on. This takes
// such ranks from the root, or marks the root if it has no others.
void set_old_snapshots_aside(Root& root);

// Whether the ranks at a proven root may yet get out of it by themselves.
bool may_resolve(const Root& root);

}  // namespace whyhang
