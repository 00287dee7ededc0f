// Which side of a disagreement is at fault.
#pragma once

#include <string>
#include <vector>

#include "analyzer/match/root.h"

namespace whyhang {

// Parties that did the same thing. Those with no call have ended, or closed the communicator, without making one.
using Camp = Parties;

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

// Calls on different communicators are in different camps.
std::vector<Camp> split_into_camps(const Parties& parties, RootKind kind);

inline constexpr const char* kReasonForATie = "nothing recorded shows which side is wrong";

struct Blame {
  Parties culprits;  // everyone, in a tie
  Parties others;
  std::string reason;

  bool is_tie = false;
};

// The exception in whose handler the party made its call, and one that it first raised since the call before.
const Exception* exception_around(const Party& party);
const Exception* exception_before(const Party& party);

// By an exception that accounts for the difference, else by majority, else by who broke a habit of their own.
// `unheard` members have yet to show their side, and a majority must hold whichever they take.
Blame pick_odd_ranks(const std::vector<Camp>& camps, std::size_t unheard);

}  // namespace whyhang
