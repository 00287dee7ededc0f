// Turns one trace into one Process, part by part.
#pragma once

#include <chrono>
#include <cstdint>
#include <set>
#include <vector>

#include <optional>
#include "analyzer/ingest/trace/communicators.h"
#include "analyzer/ingest/trace/trace_refs.h"
#include "analyzer/model/job.h"
#include "analyzer/model/replica.h"
#include "trace/reader.h"

namespace whyhang {

// What the previous read of a trace showed.
struct Sighting {
  std::uint64_t heartbeat_ns = 0;
  std::chrono::steady_clock::time_point heartbeat_changed;
  bool has_beaten = false;
  std::set<std::uint64_t> waits_since_ns;
  std::set<std::uint64_t> head_orders;
};

void add_process(const trace::Trace& trace, Sighting& sighting, Job& job, std::vector<Membership>& memberships);

// After the process's threads.
void read_host_state(TraceRefs& refs, Process& process);

std::vector<KernelLaunch> read_distinct_launches(const TraceRefs& refs);
std::optional<KernelLaunch> read_oldest_unfinished_launch(const TraceRefs& refs);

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
