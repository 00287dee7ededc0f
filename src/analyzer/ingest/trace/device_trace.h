// Reads from a trace's timelines where its device stands.
#pragma once

#include <functional>
#include <map>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "analyzer/ingest/trace/trace_refs.h"
#include "trace/device_entries.h"

namespace whyhang {

std::map<std::string_view, trace::FeatureEntry> latest_features(const trace::Trace& trace);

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
  std::unordered_map<trace::Ref, trace::TimelineEntry> timelines_;
  std::unordered_map<const Member*, std::uint64_t> head_batches_;
  std::unordered_set<const Member*> in_doubt_;
  std::unordered_set<const Member*> aborted_;
  Seconds idle_for_;
};

}  // namespace whyhang
