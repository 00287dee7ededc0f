// Tries the rules in their order.
#pragma once

#include <vector>

#include "analyzer/diagnose/diagnose.h"
#include "analyzer/rules/rule.h"

namespace whyhang {

Finding explain_root(const Root& root, const RuleLog& log);
Findings apply_rules(const Job& job, std::span<const Job> jobs, const std::vector<Root>& roots, Seconds timeout,
                     const RuleLog& log, Diagnosis& diagnosis);

}  // namespace whyhang
