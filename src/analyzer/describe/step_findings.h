// What the rules about a step fault share.
#pragma once

#include <functional>
#include <string_view>

#include "analyzer/ddp/ddp_faults.h"
#include "analyzer/ddp/step_faults.h"
#include "analyzer/model/finding.h"

namespace whyhang {

// With the step and line of the culprits' first unreduced step under `label`, and how the sides came to part.
Finding make_step_finding(Code code, const Root& root, const StepFault& fault, std::string_view label);

// The replicas that are suspected of applying gradients which nothing had reduced. Those that exchange as much
// data as the model holds by calls of their own, as local SGD does, are left out.
Model find_unreduced_replicas(const Model& model, const std::function<bool(const Replica&)>& is_suspect);

}  // namespace whyhang
