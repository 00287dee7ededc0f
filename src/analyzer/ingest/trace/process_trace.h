// Turns one trace into one Process.
#pragma once

#include <chrono>
#include <cstdint>
#include <set>
#include <vector>

#include "analyzer/ingest/trace/communicators.h"
#include "analyzer/model/job.h"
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

}  // namespace whyhang
