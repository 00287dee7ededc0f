// Puts what the check found into words.
#pragma once

#include "analyzer/barrier/check.h"
#include "analyzer/barrier/replay/search.h"

namespace whyhang::barrier {

// The kernel that a finding is about.
struct Subject {
  std::string name;        // demangled
  std::string ptx_file;    // set if the module is a PTX text, whose lines stand in for missing source lines
  std::string provenance;  // a caveat about the code that was read, if there is one
};

Finding describe_counterexample(const Subject& subject, const Kernel& kernel, const Counterexample& counterexample,
                                Target target);
// A candidate that the replay neither confirmed nor cleared.
Finding describe_doubt(const Subject& subject, const Slice& slice, const Candidate& candidate, std::string_view reason);
// Makes one finding of all kernels that were skipped for the same reason.
void fold_skips(std::vector<Finding>& findings);

}  // namespace whyhang::barrier
