// From jobs to a verdict.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "analyzer/diagnose/allowance.h"
#include "analyzer/load/evidence.h"
#include "analyzer/model/finding.h"
#include "analyzer/model/job.h"

namespace whyhang {

// Gets a line for each rule that is tried, with what came of it. No line holds any text of the job's. May be empty.
using RuleLog = std::function<void(const std::string& line)>;

// Several jobs are those that one command ran. `timeout` is how long a wait may last, unproven, before it is a stall.
Diagnosis diagnose(std::span<const Job> jobs, Seconds timeout, const Allowances& allowances = {},
                   const RuleLog& log = {});

// Leaves in `evidence.jobs` those to diagnose: the traces', or else the best that dumps and logs give.
void choose_jobs(Evidence& evidence);

}  // namespace whyhang
