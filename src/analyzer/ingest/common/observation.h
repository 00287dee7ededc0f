// What one rank's dump or log says, in terms that do not depend on its format. Unlike a trace it is partial, and may be
// of another moment than its peers', so observations are reconciled before they become a Job.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analyzer/model/input.h"
#include "analyzer/model/job.h"

namespace whyhang {

// By place in the group. Equal lists are shared, since each of N ranks names all N.
using RankList = std::shared_ptr<const std::vector<GlobalRank>>;

inline constexpr std::string_view kDefaultGroupKey = "0";

// As a dump or a log names it.
struct BackendName {
  trace::Backend known{};
  std::string name;             // of any other
  bool runs_on_device = false;  // in order, behind the CPU

  auto operator<=>(const BackendName&) const = default;
};

struct SeenGroup {
  std::string key;  // equal on all members
  std::string description;
  BackendName backend;
  RankList ranks;  // null when unknown
  std::optional<MemberRank> place;
  std::int32_t size = 0;                // zero when unknown
  std::optional<std::uint64_t> issued;  // collectives
  bool counter_is_doubtful = false;     // `issued` may count sends and receives instead
  bool is_numbered = true;              // the indices of collectives compare across ranks
  trace::CommunicatorState state = trace::CommunicatorState::open;
  std::uint8_t error = 0;
};

struct SeenFrame {
  std::string file;
  std::string function;
  std::uint32_t line = 0;
};

struct SeenStack {
  std::string function;           // of torch.distributed
  std::vector<SeenFrame> frames;  // the user's, innermost first
};

struct SeenCall {
  static constexpr std::uint32_t kNoStack = ~0U;

  trace::Signature signature;  // the peer is a place in the group
  std::uint64_t index = 0;     // of a collective
  std::int64_t created = 0;    // by the machine's clock, in nanoseconds
  std::uint32_t group = 0;
  std::uint32_t stack = kNoStack;
  std::uint32_t timeout_ms = 0;
  trace::Progress progress{};       // finished, pending, or unknown and then inferred from the peers
  bool is_vague : 1 = false;        // what the signature leaves unknown may be known to a peer
  bool has_started : 1 = false;     // on the device
  bool was_retired : 1 = false;     // by the recorder: it has finished, or has timed out
  bool was_passed : 1 = false;      // a later call has finished, so this one holds up nothing
  bool is_unmatched : 1 = false;    // its counterparts cannot be told
  bool joins_previous : 1 = false;  // in one launch

  bool is_transfer() const { return trace::is_point_to_point(signature.operation); }
};

enum class Source : std::uint8_t { other, flight_recorder, torch_log, nccl_log, ras };

struct SeenFault {
  ReportedFault reported_fault;
  SeenStack stack;
};

struct Observation {
  Source source{};
  std::string origin;  // the file
  GlobalRank rank{};
  std::string host;
  std::uint32_t pid = 0;
  std::vector<SeenGroup> groups;
  std::vector<SeenCall> calls;  // in order
  std::vector<SeenStack> stacks;
  std::vector<SeenFault> reported_faults;
  std::int64_t latest_time = 0;  // only ever decides between runs
  std::int64_t modified = 0;     // of a dump's file, in nanoseconds
  bool is_whole = false;         // it made no call in a group that it does not name
  bool knows_starts = false;
  bool may_wait_unseen = false;  // in a call that it does not show
};

// The observations of one kind of source, one for each rank.
struct Account {
  std::vector<Observation> observations;
  std::vector<SeenFault> reported_faults;
  std::int32_t world_size = 0;  // at least
  bool has_unreadable_rank = false;
  bool has_failure = false;             // a log shows a timeout or an error, so the job was not running well
  bool was_ended_from_outside = false;  // before any such failure
  std::set<std::string> notices;
};

// Whether no member can finish it before all have begun.
constexpr bool needs_all_members(trace::Operation operation) {
  using enum trace::Operation;
  return operation == all_reduce || operation == all_gather || operation == reduce_scatter || operation == barrier;
}

}  // namespace whyhang
