// From jobs to a verdict.
#pragma once

#include <span>

#include <functional>
#include <string>
#include "analyzer/diagnose/allowance.h"
#include "analyzer/model/finding.h"
#include "analyzer/model/job.h"

namespace whyhang {

// Gets a line for each rule that is tried, with what came of it. No line holds any text of the job's. May be empty.
using RuleLog = std::function<void(const std::string& line)>;

// Several jobs are those that one command ran. `timeout` is how long a wait may last, unproven, before it is a stall.
Diagnosis diagnose(std::span<const Job> jobs, Seconds timeout, const Allowances& allowances = {},
                   const RuleLog& log = {});

}  // namespace whyhang
