// Fills in the parts of a finding that do not depend on the rule.
#pragma once

#include <string>

#include "analyzer/match/odd_ranks.h"
#include "analyzer/match/root.h"
#include "analyzer/model/finding.h"

namespace whyhang {

// Ranks with the same line, role and label share a location.
void add_location(Finding& finding, Role role, const Site* site, const Process& process, GlobalRank rank,
                  const std::string& label);
// Its call, and the user's frames that led there.
void add_culprit(Finding& finding, const Party& party);
// Unless it is among the culprits, which must be known by now.
void add_waiting(Finding& finding, const Party& party);
// Sets the verdict, the basis and the age from how the root's parties have fared.
void judge_by(Finding& finding, const Root& root);

// A finding with the culprits, the waiting ranks, their locations, the reason for the blame and the verdict.
Finding draft_finding(Code code, const Root& root, const Blame& blame);

}  // namespace whyhang
