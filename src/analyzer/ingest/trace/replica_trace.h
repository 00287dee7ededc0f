#pragma once

#include "analyzer/ingest/trace/trace_refs.h"
#include "analyzer/model/replica.h"

namespace whyhang {

// The entries that name their model, by model.
struct ModelParts {
  explicit ModelParts(const trace::Trace& trace);

  std::unordered_map<trace::Ref, trace::SourceEntry> sources;
  std::unordered_map<trace::Ref, std::vector<trace::LayoutEntry>> layouts;
  std::unordered_map<trace::Ref, std::vector<std::pair<trace::Ref, trace::ReviewEntry>>> reviews;
};

// All but its links to the process, the member and the calls.
Replica read_replica(TraceRefs& refs, const ModelParts& parts, trace::Ref ref, const trace::ModelEntry& model);

std::vector<Wrapping> read_wrappings(TraceRefs& refs);

}  // namespace whyhang
