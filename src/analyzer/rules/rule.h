// A rule explains what matching has found. Each lives in a file of its own and is listed in diagnose.cpp.
#pragma once

#include <set>
#include <vector>

#include "analyzer/ddp/ddp_faults.h"
#include "analyzer/ddp/step_faults.h"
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
void gradients_bypass_ddp(const Model& model, Findings& findings);
void gradients_stay_under_no_sync(const Model& model, Findings& findings);

// For models that differ between ranks. Returns the roots that follow from that.
std::vector<const Root*> model_mismatch(const Job& job, const std::vector<Root>& roots, Findings& findings);

// For what has failed without ending the job.
void survived_death(const Job& job, Findings& findings);
void survived_timeout(const Job& job, Findings& findings);
void mark_as_survived(Finding& finding, Severity severity, std::string how);

// For a job in which nothing else is wrong.
void lost_unequal_sizes(const Job& job, Findings& findings);
void order_by_luck(const Job& job, Findings& findings);
void straggler(const Job& job, Findings& findings);

// For a root that a step fault of that kind accounts for.
Finding backward_skipped(const Root& root, const StepFault& fault);
Finding no_sync_mismatch(const Root& root, const StepFault& fault);
Finding ddp_bypassed(const Root& root, const StepFault& fault);
Finding uneven_steps(const Root& root, const StepFault& fault);
// For the more general finding, where the fault is not certain.
void mention_uneven_steps(Finding& finding, const StepFault& fault);

// For what logs and ncclras state outright. Adds the roots that follow from it to `explained`.
Findings reported_faults(const Job& job, const std::vector<Root>& roots, std::set<const Root*>& explained);

// For a root that is proven or has stalled. The first that applies wins.
std::optional<Finding> reported_stall(const Root& root);
std::optional<Finding> rank_failed(const Root& root, const std::optional<StepFault>& fault);
std::optional<Finding> rank_died(const Root& root);
std::optional<Finding> host_vanished(const Root& root);
std::optional<Finding> rank_stopped(const Root& root);
std::optional<Finding> stuck_teardown(const Root& root);
std::optional<Finding> launch_order_deadlock(const Root& root);
std::optional<Finding> ungrouped_launch(const Root& root);
std::optional<Finding> idle_device(const Root& root);
std::optional<Finding> init_incomplete(const Root& root);
std::optional<Finding> unequal_sizes(const Root& root);
std::optional<Finding> collective_mismatch(const Root& root);
std::optional<Finding> p2p_deadlock(const Root& root);
std::optional<Finding> collective_order(const Root& root);
std::optional<Finding> collective_missing(const Root& root);
std::optional<Finding> rank_stuck(const Root& root);
std::optional<Finding> wait_in_a_kernel(const Root& root);
std::optional<Finding> device_stall(const Root& root);
std::optional<Finding> transport_stall(const Root& root);
std::optional<Finding> stall_unexplained(const Root& root);

// Under --barriers, after all of the above and in this order. The first replaces the stalls that it explains.
void kernel_hang(const Job& job, const std::vector<Root>& roots, Seconds timeout, Findings& findings);
void kernel_faults(const Job& job, Findings& findings, Diagnosis& diagnosis);

}  // namespace whyhang
