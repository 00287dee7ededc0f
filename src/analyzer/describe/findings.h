// Fills in the parts of a finding that do not depend on the rule.
#pragma once

#include <string>

#include "analyzer/match/odd_ranks.h"
#include "analyzer/match/root.h"
#include "analyzer/match/standstill.h"
#include "analyzer/model/finding.h"

namespace whyhang {

// Ranks with the same line, role and label share a location.
void add_location(Finding& finding, Location location, const Site* site, const Process& process, GlobalRank rank);
inline void add_location(Finding& finding, Role role, const Site* site, const Process& process, GlobalRank rank,
                         const std::string& label) {
  add_location(finding, {.role = role, .label = label}, site, process, rank);
}
// Its call, and the user's frames that led there.
void add_culprit(Finding& finding, const Participant& participant);
void add_culprit_at(Finding& finding, const Participant& participant, const Site* place, const std::string& label);

// A test on which the call of one side depends, and that of the other does not. What it tests is not recorded.
struct Condition {
  Site site;
  const Participant* participant;
};
// From the innermost, and of the culprits if they have any.
std::vector<Condition> find_conditions(const Blame& blame);
// Points at the innermost two, unless the finding has its branch. Returns whether there are any.
bool add_conditions(Finding& finding, const Blame& blame);
// Points at where the culprits and the others parted, if their whole stacks tell. Returns advice that fits, or nothing.
std::string_view add_branches(Finding& finding, const Blame& blame);
// Gives the step, and says where in the mesh and in the pipeline the first culprits are.
void place_in_training(Finding& finding, const Job& job, std::initializer_list<const Participants*> involved);
// If only the culprits had handled a signal just before the ranks parted.
void mention_signal(Finding& finding, const Root& root);

// Of the thread that would make the participant's call. Null if it has not been sampled.
const Stack* stack_of(const Participant& participant);
// Unless it is among the culprits, which must be known by now.
void add_waiting(Finding& finding, const Participant& participant);
// The same for the root's callers and bystanders.
void add_all_waiting(Finding& finding, const Root& root);

// As the machines to examine.
void add_hosts(Finding& finding, const Participants& participants);

// Sets the verdict, the basis and the age from how the root's participants have fared.
void judge_by(Finding& finding, const Root& root);

// Whether one of the two was made by an autograd function of the program's, in a backward that the other rank is past.
inline bool is_graph_cut(const Call& left, const Call& right) {
  return left.in_backward != right.in_backward && (left.in_backward ? left : right).purpose == trace::Purpose::unknown;
}
inline constexpr std::string_view kAdviceOnCutGraph =
    "keep that call's result in the autograd graph on every rank, even for an expert with no tokens";
inline constexpr std::string_view kAdviceOnLostHistory =
    "run again under `whyhang check`, which stops at the first difference, or with a larger WHYHANG_HISTORY";
inline constexpr std::string_view kAdviceOnLoop =
    "run that loop equally often on every rank: give each as many items, and all_reduce any decision to stop";
inline constexpr std::string_view kAdviceOnJoin =
    "move that call out of the Join block, give it a Joinable of its own, or give every rank equally many batches";
inline constexpr std::string_view kAdviceOnBranch =
    "if that condition differs between ranks, move the call out of it, or give those ranks a group of their own";

// For a root at a busy device: its ranks, their hosts, those who wait and the verdict.
void blame_devices(Finding& finding, const Root& root);

// A finding with the culprits, the waiting ranks, their locations, the reason for the blame and the verdict.
Finding make_finding(Code code, const Root& root, const Blame& blame);

// "blocked in a DataLoader", "spinning"
std::string describe_activity(const Stack& stack);
std::string advise_on(const Stack& stack);
// Adds who holds what the stack waits for, and the threads or children that it may wait for. Returns the advice.
std::string explain_wait(Finding& finding, const Participant& participant, const Stack& stack, const Job& job);

// With the blocked ranks as its culprits, all locations and stacks, and the verdict. Its help is the advice for one.
Finding make_finding(Code code, const Standstill& standstill);

// Ranks with equal stacks share one, and the commonest comes first.
void add_stacks(Finding& finding, const Participants& participants, const Job& job);

}  // namespace whyhang
