// What the DDP rules share: why each parameter lacks a gradient, and the frame of a finding about it.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/ddp/ddp_faults.h"
#include "analyzer/ddp/step_faults.h"
#include "analyzer/model/finding.h"

namespace whyhang {

using IndexSet = std::set<std::uint32_t>;

// The outputs that DDP could not see, if they are why this replica failed.
std::vector<const Output*> outputs_lost_to_ddp(const Replica& replica);
// The outputs that the loss left out and that have parameters without a gradient.
std::vector<const Output*> costly_outputs(const Replica& replica);
// The parameters that a failed backward did not reach and that hang off those outputs, or off none of them.
IndexSet lacking_behind_outputs(const Replica& replica);
IndexSet lacking_otherwise(const Replica& replica);

// What to pass so that DDP finds the unused parameters itself. Empty if that would only bring another error.
std::string how_to_find_unused(const Replica& replica);
// The same as a second choice: ", or pass ...". Also empty if find_unused_parameters or static_graph is on.
std::string or_find_unused(const Replica& replica);
// "before wrapping the model in DDP", or whatever does that in the user's framework.
std::string before_wrapping(const Replica& replica);
// "drop find_unused_parameters=True if every parameter is always used", in the same terms.
std::string advise_against_finding_unused(const Replica& replica);
// For a graph that changed under static_graph.
std::string advise_on_static_graph(const Replica& replica);

// The faulty replicas for which `applies` holds.
Model select(const DdpFault& fault, const std::function<bool(const Replica&)>& applies);
Ranks ranks_of(const Model& replicas);
// "all 4 ranks", "rank 1"
std::string name_replicas(const Model& some, const Model& all);
std::vector<std::string> names_of(const Replica& replica, const IndexSet& indices);
// The same, with each module that has all its parameters among them in their place.
std::vector<std::string> modules_of(const Replica& replica, const IndexSet& indices);

// Add the rule's own details and origins after this, and then call conclude().
Finding make_ddp_finding(Code code, const DdpFault& fault, const Model& culprits);
// Says what became of the buckets and of the job, and adds the waiting ranks.
void conclude(Finding& finding, const DdpFault& fault, const Model& culprits);
void add_origin(Finding& finding, const Replica& replica, const Site* site, const std::string& label);
// For a forward or a backward. Where a framework made that call, these point at the user's function behind it.
void add_forward(Finding& finding, const Replica& replica, const Site* site, const std::string& label);
void add_backward(Finding& finding, const Replica& replica, const Site* site, const std::string& label);
// Where the user's code creates that module, or the nearest one around it.
void add_definition(Finding& finding, const Replica& replica, std::string_view module);
void add_once(std::vector<std::string>& list, const std::string& item);

// With the step and line of the culprits' first unreduced step under `label`, and how the sides came to part.
Finding make_step_finding(Code code, const Root& root, const StepFault& fault, std::string_view label);

// The replicas that are suspected of applying gradients which nothing had reduced. Those that exchange half as much
// data as the model holds, or more, by calls of their own, as local SGD does, are left out.
Model find_unreduced_replicas(const Model& model, const std::function<bool(const Replica&)>& is_suspect);

}  // namespace whyhang
