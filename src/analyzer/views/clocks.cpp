// Processes of one host share a clock. Hosts are aligned by the collectives that they share: nobody leaves one before
// all have entered, so a rank's next call bounds the other's clock from one side, and the other's next call from the
// other side. Calls that only launch work give no such bounds. Their ranks still cannot drift further apart than a few
// pauses between calls, so that much is corrected.
#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>

#include "analyzer/ingest/common/observation.h"
#include "analyzer/views/timeline.h"

namespace whyhang {
namespace {

// The start of the call after it, if the caller had to wait for all members first.
std::optional<Seconds> latest_end_of(const Call& call) {
  const std::vector<Call>& calls = call.member->process->calls;
  const bool blocks = call.member->communicator->traits().runs_on_host && call.purpose == trace::Purpose::unknown &&
                      call.progress == trace::Progress::finished && needs_all_members(call.signature.operation);
  const Call* next = &call + 1;
  return blocks && &call != &calls.back() && next->thread == call.thread ? std::optional(next->time) : std::nullopt;
}

// Of the second's start after the first's. `guess` is what their wall clocks say.
std::optional<Seconds> offset_between(const Member& first, const Member& second, Seconds guess) {
  Seconds lowest = -std::numeric_limits<Seconds>::infinity();
  Seconds highest = std::numeric_limits<Seconds>::infinity();
  std::vector<Seconds> differences;
  std::vector<Seconds> pauses;
  const Call* previous = nullptr;
  for (const Call* own : first.collectives.calls) {
    const Call* other = second.collectives.at(own->index());
    if (other == nullptr) continue;
    differences.push_back(own->time - other->time);
    if (const Call* before = std::exchange(previous, own)) pauses.push_back(own->time - before->time);
    if (const auto end = latest_end_of(*own)) highest = std::min(highest, *end - other->time);
    if (const auto end = latest_end_of(*other)) lowest = std::max(lowest, own->time - *end);
  }
  if (differences.empty()) return std::nullopt;
  if (lowest <= highest && std::isfinite(highest - lowest))
    return guess >= lowest && guess <= highest ? guess : (lowest + highest) / 2;
  std::ranges::sort(differences);
  std::ranges::sort(pauses);
  const Seconds median = differences[differences.size() / 2];
  const Seconds long_pause = pauses.empty() ? 0 : pauses[pauses.size() * 9 / 10];
  return std::abs(guess - median) <= 2 * long_pause ? guess : median;
}

}  // namespace

std::map<const Process*, Seconds> align_clocks(const Job& job) {
  constexpr Seconds kLongestStepOfAClock = 1;
  std::multimap<std::string_view, const Process*> by_host;
  for (const Process& process : job.processes) by_host.emplace(process.host, &process);
  std::map<const Process*, Seconds> starts;
  std::deque<const Process*> unvisited;
  const auto place_host = [&](const Process& known, Seconds start) {
    for (auto [entry, end] = by_host.equal_range(known.host); entry != end; ++entry) {
      const Process& process = *entry->second;
      const Seconds later = process.started_on_host - known.started_on_host;
      // Containers on several machines may have one name.
      if (std::abs(later - (process.started - known.started)) > kLongestStepOfAClock) continue;
      if (starts.emplace(&process, start + later).second) unvisited.push_back(&process);
    }
  };
  std::set<const Communicator*> visited;
  for (const Process& first : job.processes) {
    if (!starts.contains(&first)) place_host(first, first.started);
    for (; !unvisited.empty(); unvisited.pop_front()) {
      const Process& process = *unvisited.front();
      for (const Member& own : process.members) {
        if (own.collectives.calls.empty() || !visited.insert(own.communicator).second) continue;
        for (const Member* other : own.communicator->members) {
          if (starts.contains(other->process)) continue;
          const auto offset = offset_between(own, *other, other->process->started - starts[&process]);
          if (offset) place_host(*other->process, starts[&process] + *offset);
        }
      }
    }
  }
  return starts;
}

}  // namespace whyhang
