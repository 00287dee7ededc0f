// Puts what the check found into words.
#pragma once

#include "analyzer/barrier/check.h"
#include "analyzer/barrier/replay/search.h"
#include "analyzer/barrier/wording.h"

namespace whyhang::barrier {

Finding describe_counterexample(const Subject& subject, const Kernel& kernel, const Counterexample& counterexample,
                                Target target);
// A candidate that the replay neither confirmed nor cleared.
Finding describe_doubt(const Subject& subject, const Slice& slice, const Doubt& doubt);
// Why a finding has no witness; empty for one that has, or that is about a skipped kernel.
std::string_view reason_to_doubt(const Finding& finding);

}  // namespace whyhang::barrier
