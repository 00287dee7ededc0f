// Which side of a disagreement is at fault.
#pragma once

#include <string>
#include <vector>

#include "analyzer/match/root.h"

namespace whyhang {

// Participants that did the same thing. Those with no call have ended, or closed the communicator, without making one.
using Side = Participants;

// Largest first.
template <typename Item, typename AreAlike>
std::vector<std::vector<Item>> split_into_sides(const std::vector<Item>& items, const AreAlike& are_alike) {
  std::vector<std::vector<Item>> sides;
  for (const Item& item : items) {
    const auto own = std::ranges::find_if(sides, [&](const auto& side) { return are_alike(side.front(), item); });
    (own == sides.end() ? sides.emplace_back() : *own).push_back(item);
  }
  std::ranges::stable_sort(sides, std::greater{}, &std::vector<Item>::size);
  return sides;
}

// A rank that has made one of their collectives has taken that side, even if it is not seen to wait there: its device
// may have earlier work, or its own part may be done. If it has made several, the first counts.
void add_ranks_with_the_same_calls(Participants& participants);

// Calls on different communicators are on different sides.
std::vector<Side> split_by_call(const Participants& participants, RootKind kind);

inline constexpr const char* kReasonForATie = "nothing recorded shows which side is wrong";

struct Blame {
  Participants culprits;  // everyone, in a tie
  Participants others;
  std::string reason;

  bool is_tie = false;
};

// The exception in whose handler the participant made its call, and one that it first raised since the call before.
const Exception* exception_around(const Participant& participant);
const Exception* exception_before(const Participant& participant);
// One that the participant first handled just before its call, or before it left.
const HandledSignal* signal_before(const Participant& participant);

// By an exception or a signal that accounts for the difference, else by majority, else by who broke a habit of their
// own. `unheard` members have yet to show their side, and a majority must hold whichever they take.
Blame pick_odd_ranks(const std::vector<Side>& sides, std::size_t unheard);
// The same for a mismatch, whose callers are in one communicator.
Blame pick_odd_ranks(const Root& mismatch);
// Whether some member has yet to come to the callers' collectives, and is not known to be held up.
bool may_get_more_votes(const Root& root);

}  // namespace whyhang
