// Turns what the looks at a rank have shown into a trace, so that the same rules explain it.
#pragma once

#include <string>
#include "attach/to_trace/rank_calls.h"
#include "attach/to_trace/trace_draft.h"

namespace whyhang::attach {

// `header` describes the process and gives its rank. `store` is alike for the ranks of one job.
struct RankIdentity {
  trace::Header header{};
  std::uint64_t store = 0;
  std::uint64_t timeout_ns = 0;
};

std::string make_trace(const RankIdentity& identity, const RankHistory& rank);
// Of a rank that has ended. It has the groups of its peers that hold it, and has made no call that one of them waits
// in.
std::string make_trace_of_gone_rank(const RankIdentity& identity, const std::vector<const RankHistory*>& peers);

// The parts of make_trace().
using ThreadSlots = std::map<Pid, std::uint8_t>;

struct ModelRefs {
  trace::Ref entry = 0;
  std::optional<std::uint32_t> step_without_buckets;  // of the latest forward, if it has led to none yet
};
ModelRefs add_ddp_model(TraceDraft& draft, const Look& look, const DdpModel& model, trace::Ref communicator,
                        const RankCalls& calls);
// Sets the record's module and detail.
void add_sharded_module(TraceDraft& draft, const ShardedModule& module, trace::Record& record);
// After the records.
void add_stacks(TraceDraft& draft, const RankHistory& rank, const RankCalls& calls, const ThreadSlots& slots);
bool could_make_calls(const ThreadLook& thread);

}  // namespace whyhang::attach
