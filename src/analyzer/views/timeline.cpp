#include "analyzer/views/timeline.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/describe/phrases.h"
#include "analyzer/ingest/common/observation.h"
#include "analyzer/match/transfers.h"

namespace whyhang {
namespace {

constexpr std::size_t kCallsOfATimeline = 200'000;
constexpr Seconds kShortestWaitShown = 0.001;

class TimelineBuilder {
 public:
  explicit TimelineBuilder(const Job& job)
      : starts_(align_clocks(job)),
        calls_of_a_rank_(std::max<std::size_t>(kCallsOfATimeline / std::max<std::size_t>(job.processes.size(), 1), 8)) {
  }

  RankTimeline lay_out(const Process& process) {
    const Seconds start = starts_.at(&process);
    RankTimeline timeline{.rank = process.rank, .host = process.host, .shift = start - process.started};
    const Seconds end = start + process.heard_until;
    const std::span<const Call> calls = std::span(process.calls).last(std::min(process.calls.size(), calls_of_a_rank_));
    for (const Call& call : calls) {
      const Span span{time_of(call), 0, name_call({.process = &process, .member = call.member, .call = &call}),
                      call.site == nullptr ? "" : name_site(*call.site), call.member->communicator->name};
      timeline.calls.push_back(span);
      const Call* last = last_counterpart_of(call);
      if (last != nullptr && time_of(*last) - span.start >= kShortestWaitShown) {
        add_wait(timeline, {span.start, time_of(*last) - span.start, "waits for " + name_ranks({last->member->rank}),
                            span.place, span.group});
      }
    }
    for (const Thread& thread : process.threads) {
      if (!thread.wait || thread.wait->in_background) continue;
      const Wait& wait = *thread.wait;
      add_wait(timeline,
               {end - wait.duration, wait.duration, "still waits", wait.site == nullptr ? "" : name_site(*wait.site),
                wait.member == nullptr ? "" : wait.member->communicator->name});
    }
    if (!calls.empty()) add_steps(timeline, process, calls, end);
    return timeline;
  }

 private:
  Seconds time_of(const Call& call) const { return starts_.at(call.member->process) + call.time; }

  // Null unless the call needs it, and all are known.
  const Call* last_counterpart_of(const Call& call) {
    if (call.channel != nullptr) {
      return call.signature.operation == trace::Operation::recv
                 ? counterpart_of(*call.member, *call.channel, call.index())
                 : nullptr;
    }
    if (!needs_all_members(call.signature.operation)) return nullptr;
    const auto [known, is_new] = last_calls_.try_emplace({call.member->communicator, call.index()});
    if (!is_new) return known->second;
    const Call* last = &call;
    for (const Member* member : call.member->communicator->members) {
      const Call* other = member->collectives.at(call.index());
      if (other == nullptr) return nullptr;
      if (time_of(*other) > time_of(*last)) last = other;
    }
    return known->second = last;
  }

  // The spans of one track must not overlap.
  static void add_wait(RankTimeline& timeline, Span wait) {
    const Seconds end = wait.start + wait.duration;
    if (!timeline.waits.empty())
      wait.start = std::max(wait.start, timeline.waits.back().start + timeline.waits.back().duration);
    wait.duration = end - wait.start;
    if (wait.duration >= kShortestWaitShown) timeline.waits.push_back(std::move(wait));
  }

  // A step begins with its forward where that is recorded, and otherwise with its first call.
  void add_steps(RankTimeline& timeline, const Process& process, std::span<const Call> calls, Seconds end) const {
    std::map<Seconds, std::uint32_t> marks;
    const std::list<Replica>& replicas = process.replicas.empty() ? process.other_wrappers : process.replicas;
    if (!replicas.empty()) {
      for (const Forward& forward : replicas.front().forwards) {
        if (calls.size() == process.calls.size() || forward.time >= calls.front().time)
          marks.emplace(starts_.at(&process) + forward.time, forward.step);
      }
    }
    const bool has_forwards = !marks.empty();
    for (const Call& call : calls) {
      if (!has_forwards && call.has_step) marks.emplace(time_of(call), call.step);
    }
    std::optional<std::uint32_t> current;
    for (const auto& [time, step] : marks) {
      if (std::exchange(current, step) == step) continue;
      if (!timeline.steps.empty()) timeline.steps.back().duration = time - timeline.steps.back().start;
      timeline.steps.push_back({time, std::max(0.0, end - time), fmt::format("step {}", step)});
    }
  }

  std::map<const Process*, Seconds> starts_;
  std::size_t calls_of_a_rank_;
  std::map<std::pair<const Communicator*, std::uint64_t>, const Call*> last_calls_;
};

}  // namespace

std::vector<RankTimeline> lay_out_timeline(const Job& job) {
  TimelineBuilder builder(job);
  std::vector<RankTimeline> timelines;
  for (const Process& process : job.processes) {
    if (process.started != 0) timelines.push_back(builder.lay_out(process));
  }
  std::ranges::stable_sort(timelines, {}, &RankTimeline::rank);
  return timelines;
}

}  // namespace whyhang
