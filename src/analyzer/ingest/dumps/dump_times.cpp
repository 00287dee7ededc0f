#include "analyzer/ingest/dumps/dump_times.h"

#include <algorithm>
#include <array>

namespace whyhang {
namespace {

constexpr Seconds kShortestStall = 2;
constexpr Seconds kLongestUsualWait = 60;
// Archives round a file's time down.
constexpr Seconds kCoarsestFileTime = 2;
// After a timeout, PyTorch writes its dump or ends the process.
constexpr Seconds kLongestTimeToDump = 120;

Seconds seconds_between(std::int64_t earlier_ns, std::int64_t later_ns) {
  return (static_cast<Seconds>(later_ns) - static_cast<Seconds>(earlier_ns)) / 1e9;
}

// A pause that came only once, as at start-up, is no habit.
Seconds longest_recurring_pause(std::span<const SeenCall> calls) {
  std::array<Seconds, 2> longest{};
  for (std::size_t index = 1; index < calls.size(); ++index) {
    longest[0] = std::max(longest[0], seconds_between(calls[index - 1].created, calls[index].created));
    std::ranges::sort(longest);
  }
  return longest[0];
}

bool is_routine(const Observation& dump, const SeenCall& open) {
  constexpr std::ptrdiff_t kRepeatsOfARoutine = 5;
  const auto line_of = [&](const SeenCall& call) {
    const bool is_known = call.stack != SeenCall::kNoStack && !dump.stacks[call.stack].frames.empty();
    return is_known ? dump.stacks[call.stack].frames.front().line : 0;
  };
  const auto is_alike = [&](const SeenCall& call) {
    return call.group == open.group && call.signature == open.signature && line_of(call) == line_of(open);
  };
  return traits_of(dump.groups[open.group].backend.known).runs_on_host && !open.was_retired &&
         std::count_if(dump.calls.data(), &open, is_alike) >= kRepeatsOfARoutine;
}

}  // namespace

DumpedWaits time_dumped_waits(std::span<const Observation> observations) {
  using enum DumpedWaits::Length;
  DumpedWaits waits;
  bool are_all_known = true;
  for (const Observation& dump : observations) {
    const auto open = std::ranges::find(dump.calls, trace::Progress::pending, &SeenCall::progress);
    if (open == dump.calls.end()) continue;
    waits.are_routine = waits.are_routine && is_routine(dump, *open);
    const Seconds waited = seconds_between(open->created, dump.modified);
    const Seconds timeout = open->timeout_ms / 1e3;
    if (dump.source != Source::flight_recorder || waited < -kCoarsestFileTime ||
        waited > timeout + kLongestTimeToDump) {
      are_all_known = false;
      continue;
    }
    const Seconds habit = 2 * longest_recurring_pause({dump.calls.begin(), open + 1});
    const Seconds limit = std::min(std::clamp(habit, kShortestStall, kLongestUsualWait), timeout / 2);
    waits.length = std::max(waits.length, waited < limit ? usual : unusual);
    waits.longest = std::max(waits.longest, waited);
  }
  if (!are_all_known && waits.length == usual) waits.length = unknown;
  return waits;
}

}  // namespace whyhang
