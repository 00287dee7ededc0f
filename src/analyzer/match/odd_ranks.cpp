#include "analyzer/match/odd_ranks.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <set>

#include "analyzer/match/collectives.h"

namespace whyhang {
namespace {

bool in_same_camp(const Party& left, const Party& right, RootKind kind) {
  if (left.call == nullptr || right.call == nullptr) return left.call == right.call;
  if (kind == RootKind::lost_mismatch) return left.call->position.digest() == right.call->position.digest();
  return left.member->communicator == right.member->communicator && calls_agree(*left.call, *right.call) &&
         (kind != RootKind::mismatch || calls_correspond(*left.call, *right.call));
}

template <typename IsCulprit>
Blame blame(const std::vector<Camp>& camps, std::string reason, const IsCulprit& is_culprit) {
  Blame result{.reason = std::move(reason)};
  for (const Camp& camp : camps) {
    for (const Party& party : camp) (is_culprit(camp, party) ? result.culprits : result.others).push_back(party);
  }
  return result;
}

// Every rank of some sides, and none of the others, makes its call while it handles an exception.
std::optional<Blame> by_exception(const std::vector<Camp>& camps) {
  const auto has_one = [](const Party& party) { return exception_around(party) != nullptr; };
  Blame result = blame(camps, "", [&](const Camp& camp, const Party&) { return std::ranges::all_of(camp, has_one); });
  if (result.culprits.empty() || result.others.empty() || std::ranges::any_of(result.others, has_one))
    return std::nullopt;
  return result;
}

// A rank that is in only one side's group cannot have taken the other's, so it says nothing of which is right.
std::optional<Blame> by_majority(const std::vector<Camp>& camps, std::size_t unheard) {
  std::set<const Communicator*> communicators;
  for (const Camp& camp : camps) {
    if (camp.front().call != nullptr) communicators.insert(camp.front().member->communicator);
  }
  const auto has_a_choice = [&](const Party& party) {
    return communicators.size() <= 1 || std::ranges::all_of(communicators, [&](const Communicator* communicator) {
             return std::ranges::count(party.process->members, communicator, &Member::communicator) != 0;
           });
  };
  const auto all_have_a_choice = [&](const Camp& camp) { return std::ranges::all_of(camp, has_a_choice); };
  if (camps[0].size() <= camps[1].size() + unheard || !std::ranges::all_of(camps, all_have_a_choice))
    return std::nullopt;
  return blame(camps, "", [&](const Camp& camp, const Party&) { return &camp != camps.data(); });
}

bool is_repeat_of(const Call& left, const Call& right) {
  return left.site == right.site && left.member == right.member && left.signature == right.signature &&
         left.bucket == right.bucket && left.in_backward == right.in_backward && left.module == right.module;
}

// A habit is a call that has always, and at least twice, been followed by one and the same call. None without one.
std::optional<bool> kept_habit(const Party& party) {
  const std::vector<Call>& calls = party.process->calls;
  const std::size_t position = party.call != nullptr ? party.call - calls.data() : calls.size();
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
  return party.call != nullptr && is_repeat_of(*usual, *party.call);
}

std::optional<Blame> by_habit(const std::vector<Camp>& camps) {
  const Camp* steady = nullptr;
  for (const Camp& camp : camps) {
    const std::optional<bool> kept = kept_habit(camp.front());
    const bool unanimous = std::ranges::all_of(camp, [&](const Party& party) { return kept_habit(party) == kept; });
    if (!kept || !unanimous || (*kept && steady != nullptr)) return std::nullopt;
    if (*kept) steady = &camp;
  }
  if (steady == nullptr) return std::nullopt;
  Blame result = blame(camps, "", [&](const Camp& camp, const Party&) { return &camp != steady; });
  result.reason = fmt::format("{} broke the pattern: until now this point always led to the call that {} made",
                              name_ranks(ranks_of(result.culprits)), name_ranks(ranks_of(*steady)));
  return result;
}

}  // namespace

const Exception* exception_around(const Party& party) {
  if (party.call == nullptr || !party.call->in_handler) return nullptr;
  const std::vector<Exception>& exceptions = party.process->exceptions;
  const auto found = std::ranges::find_if(exceptions, [&](const Exception& exception) {
    return exception.first_order < party.call->order && party.call->order <= exception.latest_order + 1;
  });
  return found == exceptions.end() ? nullptr : &*found;
}

const Exception* exception_before(const Party& party) {
  const std::vector<Call>& calls = party.process->calls;
  const std::size_t position = party.call != nullptr ? party.call - calls.data() : calls.size();
  if (position == 0) return nullptr;
  const auto found = std::ranges::find_if(party.process->exceptions, [&](const Exception& exception) {
    return exception.raises > 0 && exception.first_order >= calls[position - 1].order &&
           (party.call == nullptr || exception.first_order < party.call->order);
  });
  return found == party.process->exceptions.end() ? nullptr : &*found;
}

std::vector<Camp> split_into_camps(const Parties& parties, RootKind kind) {
  return split_into_sides(parties,
                          [&](const Party& left, const Party& right) { return in_same_camp(left, right, kind); });
}

Blame pick_odd_ranks(const std::vector<Camp>& camps, std::size_t unheard) {
  if (camps.size() > 1) {
    if (auto found = by_exception(camps)) return *found;
    if (auto found = by_majority(camps, unheard)) return *found;
    if (auto found = by_habit(camps)) return *found;
  }
  Blame tie = blame(camps, kReasonForATie, [](const Camp&, const Party&) { return true; });
  tie.is_tie = true;
  return tie;
}

}  // namespace whyhang
