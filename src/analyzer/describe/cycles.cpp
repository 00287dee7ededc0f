
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "analyzer/describe/phrases.h"

namespace whyhang {
namespace {

constexpr std::size_t kMaxCycleLines = 4;

struct CycleStep {
  const Participant* participant;
  Ranks ranks;
};

Ranks awaited_by(const Participant& participant, const Ranks& in_cycle) {
  Ranks awaited;
  if (participant.member == nullptr) return awaited;
  const Channel* channel = participant.call == nullptr ? nullptr : participant.call->channel;
  const std::uint64_t index = participant.call != nullptr   ? participant.call->index()
                              : participant.wait != nullptr ? participant.wait->index
                                                            : 0;
  for (const Member* member : participant.member->communicator->members) {
    if (participant.is_in_teardown() && member->state != trace::CommunicatorState::open) continue;
    const Call* own = channel != nullptr ? nullptr : member->collectives.at(index);
    const bool is_missing =
        channel != nullptr
            ? member != participant.member && channel->peer.value_or(member->place) == member->place
            : participant.is_in_teardown() || member->issued() <= index ||
                  (own != nullptr && own->progress == trace::Progress::unknown && own->stage != Stage::running);
    if (is_missing && in_cycle.contains(member->rank)) awaited.insert(member->rank);
  }
  return awaited;
}

}  // namespace

std::vector<std::string> describe_cycle(const Participants& waiters) {
  std::vector<CycleStep> steps;
  std::map<std::tuple<const void*, const Site*>, std::size_t> places;
  for (const Participant& participant : waiters) {
    const void* awaited = participant.is_in_a_transfer()  ? static_cast<const void*>(participant.call->channel)
                          : participant.member != nullptr ? participant.member->communicator
                                                          : nullptr;
    const auto [place, is_new] = places.try_emplace({awaited, participant.site()}, steps.size());
    if (is_new) steps.push_back({&participant, {}});
    steps[place->second].ranks.insert(participant.rank());
  }

  const Ranks everyone = ranks_of(waiters);
  std::vector<std::string> lines;
  auto step = std::ranges::min_element(steps, {}, [](const CycleStep& one) { return one.ranks.size(); });
  const std::size_t shown = steps.size() <= kMaxCycleLines ? steps.size() : kMaxCycleLines - 1;
  while (lines.size() < shown) {
    const Participant& participant = *step->participant;
    const Ranks awaited = awaited_by(participant, everyone);
    const bool names_its_peer = participant.is_in_a_transfer() && participant.call->channel->peer;
    lines.push_back(fmt::format("{} {} in {}{}{}", name_ranks(step->ranks), agree(step->ranks, "waits", "wait"),
                                name_call_and_group(participant),
                                participant.site() == nullptr ? "" : " at " + name_site(*participant.site()),
                                awaited.empty() || names_its_peer ? "" : " for " + name_ranks(awaited)));
    steps.erase(step);
    step = std::ranges::find_if(steps, [&](const CycleStep& next) { return awaited.contains(*next.ranks.begin()); });
    if (step == steps.end()) step = steps.begin();
  }
  if (!steps.empty()) lines.push_back(fmt::format("and so on, through {} more waits", steps.size()));
  return lines;
}

}  // namespace whyhang
