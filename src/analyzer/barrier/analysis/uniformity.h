// Which threads agree on each value and each branch, and so which barriers some might miss.
#pragma once

#include "analyzer/barrier/analysis/aliases.h"
#include "analyzer/barrier/ir/flow.h"

namespace whyhang::barrier {

struct Uniformity {
  Uniformity(const Kernel& kernel, const Control& control, const Aliases& aliases);

  std::vector<Scope> of_register;
  std::vector<Scope> of_block;  // the threads that run it together
  std::vector<bool> from_data;  // registers that may depend on memory other than the arguments
};

// A sync that the static analysis cannot prove safe.
struct Candidate {
  SyncId sync = 0;
  BlockId block = 0;
  bool is_retry = false;  // of a test of an mbarrier that has failed
};

std::vector<Candidate> find_candidates(const Kernel& kernel, const Control& control, const Uniformity& uniformity);

}  // namespace whyhang::barrier
