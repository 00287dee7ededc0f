// Looks for a witness: in the launch that was given, and among small ones for whatever it leaves open.
#pragma once

#include "analyzer/barrier/replay/arguments.h"
#include "analyzer/barrier/replay/grid.h"

namespace whyhang::barrier {

struct Counterexample {
  Fault fault;
  Effect effect;  // with the severity that the evidence supports
  Dimensions grid{};
  Dimensions block{};
  Dimensions cluster{};

  std::vector<ArgumentValue> arguments;
  std::vector<std::string> assumptions;
  bool searched = false;
  bool is_downgraded = false;  // it would be an error in a launch that was given
};

struct SearchResult {
  std::optional<Counterexample> worst;
  bool ran_to_end = false;    // some launch did
  bool trapped = false;       // some launch failed an assertion
  std::vector<bool> reached;  // by SyncId
  std::optional<Doubt> doubt;
};

// Of a search, if that many kernels are being checked.
std::int64_t steps_for_each_of(std::size_t kernels);

// `kernels` is how many are being checked, since they share the steps.
SearchResult search(const Slice& slice, const Request& request, Target target, std::size_t kernels);

}  // namespace whyhang::barrier
