// Groups that are still being formed.
#pragma once

#include <functional>
#include <unordered_map>

#include "analyzer/ingest/trace/trace_refs.h"

namespace whyhang {

using GroupsByRef = std::unordered_map<trace::Ref, const ProcessGroup*>;

// These fill in the process's groups, and its creations.
GroupsByRef read_groups(TraceRefs& refs, Process& process);
std::unordered_map<trace::Ref, const Creation*> read_creations(
    TraceRefs& refs, Process& process, const GroupsByRef& groups,
    const std::function<const Member*(trace::Ref)>& member_at);

// Gives each creation that a thread waits in a communicator of its own, so that it is matched like any other call.
void add_forming_communicators(Job& job);

}  // namespace whyhang
