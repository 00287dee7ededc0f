// What the lines of PyTorch and the launchers say, before it is sorted by run and by rank.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/ingest/common/observation.h"
#include "analyzer/ingest/logs/machine_lines.h"

namespace whyhang {

struct LoggedGroup {
  std::string key;  // empty where the line gives only a number that is local to its process
  std::string description;
};

struct LogStatement {
  enum class Kind : std::uint8_t {
    call,            // that timed out or failed
    counters,        // of the calls in a group
    reported_fault,  // names a cause
    consequence,     // an exception with which a rank learns of a signal, or of trouble elsewhere
    cut_off,         // the start of a watchdog's line
    // The rest are not a rank's.
    run_started,
    launcher_gave_up,    // a rank has failed, and torchrun has ended the others on its node
    rank_exited,         // as srun or DeepSpeed tell, which do not say which
    job_ended,           // as mpirun tells
    launcher_signalled,  // torchrun was told to stop
    cancelled,           // by Slurm
  };

  Kind kind{};
  std::optional<std::int32_t> rank;
  std::int32_t place = 0;  // in the group, or for a launcher on its node
  std::optional<LoggedGroup> group;
  std::string backend;
  std::uint64_t sequence = 0;  // from one
  std::uint64_t enqueued = 0;
  std::uint64_t completed = 0;
  trace::Signature signature;
  std::uint32_t timeout_ms = 0;
  std::vector<SeenFrame> frames;  // innermost first
  ReportedFault reported_fault;   // for a launcher, the process that failed first
  std::uint64_t signal = 0;       // that ended that process
  std::string_view reason;        // for an end from outside, in words

  bool is_secondhand = false;       // a repeat, or said by another rank
  bool is_uncaught = false;         // a process prints one such exception at most
  bool may_follow = false;          // a reported fault that can also be a consequence
  bool was_in_a_call = false;       // an exception that a backend or the store may have raised
  bool is_scheduled = false;        // a cancellation that no failure brings about
  std::int32_t ranks_on_node = 0;   // at least, of a launcher
  std::int32_t world_size = 0;      // at least, by the lines since the statement before
  std::optional<LogTime> time;      // of its own line
  std::optional<LogTime> deadline;  // its own time, or that of the next line which has one

  bool is_of_a_rank() const { return kind < Kind::run_started; }
  bool is_timeout() const { return kind == Kind::call && timeout_ms != 0; }
  bool is_broken_connection() const {
    return (kind == Kind::call && backend == "gloo" && timeout_ms == 0) || kind == Kind::consequence;
  }
  // Of a call that timed out.
  std::optional<LogTime> start_of_wait() const {
    return time && is_timeout() ? std::optional(*time - (timeout_ms / 1000)) : std::nullopt;
  }
};

using LogStatements = std::vector<LogStatement>;

// The last run in one file.
struct LoggedRun {
  std::string origin;
  LogStatements statements;
  MachineLog machines;
  std::int32_t world_size = 0;  // at least, by the lines after the last statement
  LogTime latest_time = 0;
  bool follows_other_runs = false;
  bool has_folded_lines = false;
  bool lacks_its_end = false;
};

}  // namespace whyhang
