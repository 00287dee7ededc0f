// Where two ranks that ran the same Python program went different ways.
#pragma once

#include <array>
#include <vector>

#include "analyzer/flow/call_graph.h"
#include "analyzer/match/root.h"

namespace whyhang {

struct Branch {
  enum class Kind : std::uint8_t {
    test,        // a condition, or the test of a loop
    handler,     // one side may have raised an exception that this catches
    inner_test,  // one of several, in library code that this line calls
    exit,        // a condition under which the side that has ended may have called exit
  };

  Site site;
  Kind kind{};
  std::array<CallGraph::Turn, 2> turns{};  // that each side took right after it
};

// One branch, two of which either may be it, or none if the record leaves more open than that.
std::vector<Branch> find_branches(const Participant& one, const Participant& other);

}  // namespace whyhang
