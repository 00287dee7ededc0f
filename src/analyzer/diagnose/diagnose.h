// From jobs to a verdict.
#pragma once

#include <span>

#include "analyzer/diagnose/allowance.h"
#include "analyzer/diagnose/rule_log.h"
#include "analyzer/model/finding.h"
#include "analyzer/model/job.h"

namespace whyhang {

// Several jobs are those that one command ran. `timeout` is how long a wait may last, unproven, before it is a stall.
Diagnosis diagnose(std::span<const Job> jobs, Seconds timeout, const Allowances& allowances = {},
                   const RuleLog& log = {});

}  // namespace whyhang
