// A rule turns facts about a job into a finding. model/rule_list.h lists the rules.
#pragma once

#include <optional>
#include <set>
#include <string_view>
#include <variant>
#include <vector>

#include "analyzer/ddp/ddp_faults.h"
#include "analyzer/ddp/step_faults.h"
#include "analyzer/match/root.h"
#include "analyzer/match/standstill.h"
#include "analyzer/model/finding.h"
#include "analyzer/rules/explanations.h"

namespace whyhang {

using Findings = std::vector<Finding>;

struct Declined {
  std::string_view reason;  // for `analyze --verbose`
};
using Outcome = std::variant<Finding, Declined>;

// For a cause that is known without the roots. It adds those that follow from it to `explained`.
using CauseRule = void(const Job& job, const std::vector<Root>& roots, std::set<const Root*>& explained,
                       Findings& findings);
// For a root that is proven or has stalled. The first that does not decline wins.
using RootRule = Outcome(const Root& root);
// The same, for a rule that needs to know whether the ranks have certainly parted in DDP's steps.
using StepRule = Outcome(const Root& root, const std::optional<StepFault>& fault);
// For a step at which DDP could not finish. Several may apply, to different ranks or parameters.
using DdpFaultRule = void(const DdpFault& fault, Findings& findings);
// For a model that DDP has always been able to reduce.
using ModelRule = void(const Model& model, Findings& findings);
// For a job that stands still outside its calls. The first that does not decline wins.
using StandstillRule = Outcome(const Standstill& standstill);
// For a job in which nothing else is wrong.
using CalmJobRule = void(const Job& job, Findings& findings);
// For the launches of a job, after all other rules. It may withdraw the stalls that it explains.
using KernelRule = void(const Job& job, const std::vector<Root>& roots, Seconds timeout, Diagnosis& diagnosis,
                        Findings& findings);

#define WHYHANG_DECLARE_RULE(Kind, name) Kind name;
WHYHANG_RULES(WHYHANG_DECLARE_RULE)

inline std::optional<Declined> decline_unless(StepFaultKind kind, const Root& root,
                                              const std::optional<StepFault>& fault) {
  if (!fault) return Declined{"the ranks have not certainly parted in DDP's steps"};
  if (fault->kind != kind) return Declined{"the ranks have parted in DDP's steps in another way"};
  if (!root.proven && root.kind != RootKind::absence) return Declined{"the root is neither proven nor an absence"};
  return std::nullopt;
}

// For the more general finding, where the fault is not certain.
void mention_uneven_steps(Finding& finding, const StepFault& fault);
// For what has failed without ending the job.
void mark_as_survived(Finding& finding, Severity severity, std::string how);

}  // namespace whyhang
