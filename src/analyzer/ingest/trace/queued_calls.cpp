// No markers follow oneCCL's calls, but a rank's oldest unfinished kernel shows how far its queue has come. That kernel
// may itself be behind a stuck collective. It is not if other members have got past that collective, so the ranks whose
// kernels come before the earliest collective hold the rest up.
#include <algorithm>

#include "analyzer/ingest/trace/communicators.h"

namespace whyhang {
namespace {

// The collective that its queue has to pass next. None if nothing shows that the queue stands still.
std::optional<std::uint64_t> next_on_queue(const Member& member) {
  const Process& process = *member.process;
  const std::vector<const Call*>& calls = member.collectives.calls;
  if (calls.empty() || !process.device_is_followed || process.ended_well()) return std::nullopt;
  if (process.oldest_unfinished_kernel) {
    const auto next = std::ranges::upper_bound(calls, process.oldest_unfinished_kernel->calls_before, {}, &Call::order);
    return next == calls.end() ? member.issued() : (*next)->index();
  }
  const bool waits = std::ranges::any_of(process.threads, [](const Thread& thread) { return thread.wait.has_value(); });
  return waits ? std::optional(member.issued()) : std::nullopt;
}

void set_head(Job& job, const Member& of, std::uint64_t index, Stage stage) {
  Process& process = *std::ranges::find(job.processes, of.process, [](const Process& one) { return &one; });
  Member& member = *std::ranges::find(process.members, &of, [](const Member& one) { return &one; });
  const Call* call = member.collectives.at(index);
  if (call == nullptr || call->progress != trace::Progress::unknown) return;
  process.calls[call - process.calls.data()].stage = stage;
  member.head = {.calls = {call}, .duration = call->age};
  if (stage == Stage::queued)
    member.head.duration = std::min(call->age, process.oldest_unfinished_kernel->unfinished_seconds);
}

}  // namespace

void place_calls_on_queues(Job& job) {
  for (const Communicator& communicator : job.communicators) {
    if (!communicator.traits().runs_on_sycl_queues || !communicator.has_all_members()) continue;
    std::vector<std::uint64_t> next;
    for (const Member* member : communicator.members) {
      if (const std::optional<std::uint64_t> index = next_on_queue(*member)) next.push_back(*index);
    }
    if (next.empty() || next.size() != communicator.members.size()) continue;
    const auto [earliest, latest] = std::ranges::minmax(next);
    for (std::size_t place = 0; earliest != latest && place < next.size(); ++place) {
      const Member& member = *communicator.members[place];
      const bool is_behind_a_kernel = next[place] == earliest && member.process->oldest_unfinished_kernel;
      set_head(job, member, earliest, is_behind_a_kernel ? Stage::queued : Stage::running);
    }
  }
}

}  // namespace whyhang
