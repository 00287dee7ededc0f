// One look at all live traces of a host, which brings its host file up to date as far as that is due.
//
// A healthy host only beats. A trace is copied when its process is new, has stalled or has ended, and when somebody has
// asked. A host asks the others itself once a wait has lasted, since the rank that it waits for may be busy. Nothing
// here calls malloc, so a rank, its launcher and `whyhang run` can all make a round.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "trace/snapshots/live_folder.h"

namespace whyhang::trace {

inline constexpr std::uint64_t kRoundPeriodNs = 250'000'000;
inline constexpr std::uint64_t kHealthyBeatPeriodNs = 15'000'000'000;

// The trace of the process that makes a round.
struct OwnTrace {
  const char* name = "";
  std::span<std::byte> mapping;
  bool is_wanted_now = false;
};

enum class RoundResult : std::uint8_t {
  done,
  failed,      // errno says why
  folder_lost  // the own trace is no longer in the live folder
};

// With the folder's lock.
RoundResult make_round(LiveFolder& folder, std::string_view trace_folder, const OwnTrace& own, std::uint64_t now_ns);
// For a process that cannot take turns with the others, and so has a host file of its own.
RoundResult make_round_alone(HostState& state, std::string_view trace_folder, const OwnTrace& own,
                             std::uint64_t now_ns);
// From outside the job's ranks, for those that were killed.
void save_ended_traces(const char* live_folder, std::string_view trace_folder);

// For a process that has ended, whose snapshot another may have made.
bool has_last_snapshot(const OwnTrace& own);
// Such a one may hold the lock for good.
bool has_stopped_process(const LiveFolder& folder, const OwnTrace& own, std::uint64_t now_ns);

std::uint64_t monotonic_ns();

}  // namespace whyhang::trace
