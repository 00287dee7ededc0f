#pragma once

#include <string>
#include <vector>

#include "analyzer/model/finding.h"
#include "analyzer/model/job.h"

namespace whyhang {

// Adds the job's machine events to the findings that they explain. One that explains none becomes a finding of its own,
// or a remark.
void add_machine_evidence(const Job& job, std::vector<Finding>& findings, std::vector<std::string>& remarks);

}  // namespace whyhang
