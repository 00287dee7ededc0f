// A rule explains what matching has found. Each lives in a file of its own and is listed in diagnose.cpp.
#pragma once

#include <vector>

#include "analyzer/match/ddp_faults.h"
#include "analyzer/match/root.h"
#include "analyzer/model/finding.h"

namespace whyhang {

using Findings = std::vector<Finding>;

// For a step at which DDP could not finish. Several may apply, to different ranks or parameters.
void output_not_found(const DdpFault& fault, Findings& findings);
void parameter_ready_twice(const DdpFault& fault, Findings& findings);
void output_not_in_loss(const DdpFault& fault, Findings& findings);
void unused_parameter(const DdpFault& fault, Findings& findings);

// For a model that DDP has always been able to reduce.
void output_never_trained(const Model& model, Findings& findings);
void parameter_never_used(const Model& model, Findings& findings);

// For a root that is proven or has stalled. The first that applies wins.
std::optional<Finding> collective_mismatch(const Root& root);
std::optional<Finding> p2p_deadlock(const Root& root);
std::optional<Finding> collective_missing(const Root& root);
std::optional<Finding> device_stall(const Root& root);
std::optional<Finding> transport_stall(const Root& root);
std::optional<Finding> stall_unexplained(const Root& root);

// Under --barriers, after all of the above and in this order. The first replaces the stalls that it explains.
void kernel_hang(const Job& job, const std::vector<Root>& roots, Seconds timeout, Findings& findings);
void kernel_faults(const Job& job, Findings& findings, Diagnosis& diagnosis);

}  // namespace whyhang
