#include "analyzer/match/odd_ranks.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <utility>

#include "analyzer/match/collectives.h"

namespace whyhang {
namespace {

using Collective = std::pair<const Communicator*, std::uint64_t>;

std::set<Collective> collectives_of(const Participants& participants) {
  std::set<Collective> collectives;
  for (const Participant& participant : participants) {
    if (participant.call != nullptr && !participant.is_in_a_transfer())
      collectives.emplace(participant.call->member->communicator, participant.call->index());
  }
  return collectives;
}

bool in_same_side(const Participant& left, const Participant& right, RootKind kind) {
  if (left.call == nullptr || right.call == nullptr) return left.call == right.call;
  if (kind == RootKind::lost_mismatch) return left.call->position.digest() == right.call->position.digest();
  return left.member->communicator == right.member->communicator && calls_agree(*left.call, *right.call) &&
         (kind != RootKind::mismatch || calls_correspond(*left.call, *right.call));
}

template <typename IsCulprit>
Blame blame(const std::vector<Side>& sides, std::string reason, const IsCulprit& is_culprit) {
  Blame result{.reason = std::move(reason)};
  for (const Side& side : sides) {
    for (const Participant& participant : side)
      (is_culprit(side, participant) ? result.culprits : result.others).push_back(participant);
  }
  return result;
}

// Every rank of some sides has the anomaly, and none of the others.
template <typename Anomaly>
std::optional<Blame> by_anomaly(const std::vector<Side>& sides, const Anomaly* (*find)(const Participant&)) {
  const auto has_one = [&](const Participant& participant) { return find(participant) != nullptr; };
  Blame result =
      blame(sides, "", [&](const Side& side, const Participant&) { return std::ranges::all_of(side, has_one); });
  if (result.culprits.empty() || result.others.empty() || std::ranges::any_of(result.others, has_one))
    return std::nullopt;
  return result;
}

// A rank that is in only one side's group cannot have taken the other's, so it says nothing of which is right.
std::optional<Blame> by_majority(const std::vector<Side>& sides, std::size_t unheard) {
  std::set<const Communicator*> communicators;
  for (const Side& side : sides) {
    if (side.front().call != nullptr) communicators.insert(side.front().member->communicator);
  }
  const auto has_a_choice = [&](const Participant& participant) {
    return communicators.size() <= 1 || std::ranges::all_of(communicators, [&](const Communicator* communicator) {
             return std::ranges::count(participant.process->members, communicator, &Member::communicator) != 0;
           });
  };
  const auto all_have_a_choice = [&](const Side& side) { return std::ranges::all_of(side, has_a_choice); };
  if (sides[0].size() <= sides[1].size() + unheard || !std::ranges::all_of(sides, all_have_a_choice))
    return std::nullopt;
  return blame(sides, "", [&](const Side& side, const Participant&) { return &side != sides.data(); });
}

bool is_repeat_of(const Call& left, const Call& right) {
  return left.site == right.site && left.member == right.member && left.signature == right.signature &&
         left.bucket == right.bucket && left.missing == right.missing && left.in_backward == right.in_backward &&
         left.module == right.module;
}

// A habit is a call that has always, and at least twice, been followed by one and the same call. None without one.
std::optional<bool> kept_habit(const Participant& participant) {
  const std::vector<Call>& calls = participant.process->calls;
  const std::size_t position = participant.call != nullptr ? participant.call - calls.data() : calls.size();
  if (position == 0) return std::nullopt;
  const Call* usual = nullptr;
  int repeats = 0;
  for (std::size_t earlier = 0; earlier + 1 < position; ++earlier) {
    if (!is_repeat_of(calls[earlier], calls[position - 1])) continue;
    if (usual != nullptr && !is_repeat_of(*usual, calls[earlier + 1])) return std::nullopt;
    usual = &calls[earlier + 1];
    ++repeats;
  }
  if (repeats < 2) return std::nullopt;
  return participant.call != nullptr && is_repeat_of(*usual, *participant.call);
}

// In one group only one side can be right. Across groups, several may each be where they always were.
std::optional<Blame> by_habit(const std::vector<Side>& sides) {
  std::set<const Side*> steady;
  std::set<const Communicator*> groups;
  for (const Side& side : sides) {
    const std::optional<bool> kept = kept_habit(side.front());
    const bool unanimous =
        std::ranges::all_of(side, [&](const Participant& participant) { return kept_habit(participant) == kept; });
    if (!kept || !unanimous || (*kept && !groups.insert(side.front().member->communicator).second)) return std::nullopt;
    if (*kept) steady.insert(&side);
  }
  if (steady.empty() || steady.size() == sides.size()) return std::nullopt;
  Blame result = blame(sides, "", [&](const Side& side, const Participant&) { return !steady.contains(&side); });
  result.reason = fmt::format(
      "{} broke the pattern: until now this point always led to {}", name_ranks(ranks_of(result.culprits)),
      steady.size() > 1 ? "another call" : "the call that " + name_ranks(ranks_of(result.others)) + " made");
  return result;
}

}  // namespace

const Exception* exception_around(const Participant& participant) {
  if (participant.call == nullptr || !participant.call->in_handler) return nullptr;
  const std::vector<Exception>& exceptions = participant.process->exceptions;
  const auto found = std::ranges::find_if(exceptions, [&](const Exception& exception) {
    return exception.first_order < participant.call->order && participant.call->order <= exception.latest_order + 1;
  });
  return found == exceptions.end() ? nullptr : &*found;
}

const Exception* exception_before(const Participant& participant) {
  const std::vector<Call>& calls = participant.process->calls;
  const std::size_t position = participant.call != nullptr ? participant.call - calls.data() : calls.size();
  if (position == 0) return nullptr;
  const auto found = std::ranges::find_if(participant.process->exceptions, [&](const Exception& exception) {
    return exception.raises > 0 && exception.first_order >= calls[position - 1].order &&
           (participant.call == nullptr || exception.first_order < participant.call->order);
  });
  return found == participant.process->exceptions.end() ? nullptr : &*found;
}

// A program looks at its handler's flag once in a step, and then may save for long. So the signal must be from the last
// round of the loop, which began with the previous call from the line of the last one.
const HandledSignal* signal_before(const Participant& participant) {
  const Process& process = *participant.process;
  if (process.signals.empty()) return nullptr;
  const std::size_t position =
      participant.call != nullptr ? participant.call - process.calls.data() : process.calls.size();
  const auto earlier = std::span(process.calls).first(position) | std::views::reverse;
  const auto is_repeat = [&](const Call& call) {
    return &call != &earlier.front() && is_repeat_of(call, earlier.front());
  };
  const auto start = std::ranges::find_if(earlier, is_repeat);
  const auto found = std::ranges::find_if(process.signals, [&](const HandledSignal& signal) {
    return (start == earlier.end() || signal.order >= start->order) &&
           (participant.call == nullptr || signal.order < participant.call->order);
  });
  return found == process.signals.end() ? nullptr : &*found;
}

void add_ranks_with_the_same_calls(Participants& participants) {
  PointerMap<Process, bool> is_listed;
  for (const Participant& participant : participants) is_listed[participant.process] = true;
  Participants more;
  for (const auto& [communicator, index] : collectives_of(participants)) {
    for (const Member* member : communicator->members) {
      const Call* call = is_listed.contains(member->process) ? nullptr : member->collectives.at(index);
      if (call != nullptr) more.push_back({member->process, member, call});
    }
  }
  std::ranges::sort(more, {}, [](const Participant& one) { return std::pair(one.rank(), one.call->order); });
  std::ranges::copy_if(more, std::back_inserter(participants),
                       [&](const Participant& one) { return is_listed.try_emplace(one.process).second; });
}

bool may_get_more_votes(const Root& root) {
  PointerMap<Process, bool> is_held_up;
  for (const Participants* participants : {&root.callers, &root.bystanders}) {
    for (const Participant& participant : *participants) is_held_up[participant.process] = true;
  }
  return std::ranges::any_of(collectives_of(root.callers), [&](const Collective& collective) {
    return std::ranges::any_of(collective.first->members, [&](const Member* member) {
      return member->process->life == Life::running && member->issued() <= collective.second &&
             !is_held_up.contains(member->process) && !has_left_the_group({member->process, member});
    });
  });
}

std::vector<Side> split_by_call(const Participants& participants, RootKind kind) {
  return split_into_sides(
      participants, [&](const Participant& left, const Participant& right) { return in_same_side(left, right, kind); });
}

Blame pick_odd_ranks(const std::vector<Side>& sides, std::size_t unheard) {
  if (sides.size() > 1) {
    if (auto found = by_anomaly(sides, exception_around)) return *found;
    if (auto found = by_anomaly(sides, signal_before)) return *found;
    if (auto found = by_majority(sides, unheard)) return *found;
    if (auto found = by_habit(sides)) return *found;
  }
  Blame tie = blame(sides, kReasonForATie, [](const Side&, const Participant&) { return true; });
  tie.is_tie = true;
  return tie;
}

Blame pick_odd_ranks(const Root& mismatch) {
  const std::size_t heard = mismatch.callers.size();
  const std::size_t members = std::max<std::size_t>(mismatch.callers.front().member->communicator->size, heard);
  // Those that were read in full speak for the ones whose summaries no longer have the call.
  const std::size_t represented = std::ranges::count_if(mismatch.absent, [&](const Participant& participant) {
    return participant.process->is_summary && participant.member != nullptr &&
           participant.member->issued() > mismatch.index;
  });
  return pick_odd_ranks(split_by_call(mismatch.callers, mismatch.kind),
                        members - std::min(members, heard + represented));
}

}  // namespace whyhang
