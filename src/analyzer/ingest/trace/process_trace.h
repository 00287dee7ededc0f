// Turns one trace into one Process, part by part.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "analyzer/ingest/trace/communicators.h"
#include "analyzer/ingest/trace/trace_refs.h"
#include "analyzer/model/job.h"
#include "analyzer/model/replica.h"
#include "trace/device_entries.h"
#include "trace/reader.h"
#include "trace/snapshots/host_file.h"

namespace whyhang {

struct EarlierWaiting {
  Seconds time = 0;  // of the latest call
  std::map<trace::Ref, trace::Waiting> by_communicator;
};

// What the previous read of a trace showed.
struct PreviousRead {
  struct Waits {
    std::vector<std::uint64_t> since_ns;
    std::vector<std::uint64_t> head_orders;
  };

  std::uint64_t heartbeat_ns = 0;
  std::chrono::steady_clock::time_point heartbeat_changed;
  bool has_beaten = false;
  Waits waits;
  Waits waits_at_earlier_heartbeat;
  std::vector<std::vector<EarlierWaiting>> earlier_waiting;  // from the finest scale
};

struct Ticks {
  std::optional<std::chrono::steady_clock::time_point> last;
  std::uint64_t count = 0;
  bool has_old_snapshots = false;
};

// What a host file says of a snapshot.
struct HostReport {
  trace::Condition condition{};
  bool host_is_alive = false;
  bool is_summary = false;
  Seconds news_period = 0;
  Seconds outdated_for = 0;
  std::uint64_t state_digest = 0;
  bool needs_past_creations = true;  // a process of the job is waiting to join others
};

// If the read has a `tick`, later ones can tell how long the process has waited since.
std::vector<Membership> read_process(const trace::Trace& trace, const std::optional<HostReport>& report,
                                     PreviousRead& previous, std::optional<std::uint64_t> tick, JobReader& job,
                                     Process& process);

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

using GroupsByRef = FlatMap<trace::Ref, const ProcessGroup*>;

// These fill in the process's groups, and its creations.
GroupsByRef read_groups(TraceRefs& refs, Process& process);
FlatMap<trace::Ref, const Creation*> read_creations(TraceRefs& refs, Process& process, const GroupsByRef& groups,
                                                    bool with_past_ones,
                                                    const std::function<const Member*(trace::Ref)>& member_at);

// Gives each creation that a thread waits in a communicator of its own, so that it is matched like any other call.
void add_forming_communicators(Job& job);

FlatMap<std::string_view, trace::FeatureEntry> latest_features(const trace::Trace& trace);

class DeviceReader {
 public:
  DeviceReader(TraceRefs& refs, Process& process, std::function<Member*(trace::Ref)> member_at);

  // For every call, in order, and then finish_heads().
  void place(Call& call, Member& member, const trace::Record& record);
  void finish_heads();

  Predecessors predecessors(const trace::Dependencies& dependencies) const;
  // Since any timeline last moved.
  Seconds idle_for() const { return idle_for_; }

 private:
  TraceRefs& refs_;
  Process& process_;
  std::function<Member*(trace::Ref)> member_at_;
  FlatMap<trace::Ref, trace::TimelineEntry> timelines_;
  FlatMap<const Member*, std::uint64_t> head_batches_;
  std::unordered_set<const Member*> in_doubt_;
  std::unordered_set<const Member*> aborted_;
  Seconds idle_for_;
};

}  // namespace whyhang
