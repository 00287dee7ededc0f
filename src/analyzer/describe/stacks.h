// What the stacks of ranks outside any call say, for the rules that blame such ranks.
#pragma once

#include <string>

#include "analyzer/match/root.h"
#include "analyzer/model/finding.h"

namespace whyhang {

// "blocked in a DataLoader", "spinning"
std::string describe_activity(const Stack& stack);
std::string advise_on(const Stack& stack);

// Ranks with equal stacks share one, and the commonest comes first.
void add_stacks(Finding& finding, const Participants& participants, const Job& job);

}  // namespace whyhang
