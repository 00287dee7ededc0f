#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/match/transfers.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

// Zero if no earlier step is known.
std::uint32_t count_in_step_before(const Call& call) {
  for (const Call* earlier : std::views::reverse(call.channel->history.calls)) {
    if (earlier->index() < call.index() && earlier->microbatches() != 0) return earlier->microbatches();
  }
  return 0;
}

}  // namespace

Outcome microbatch_counts(const Root& root) {
  if (root.kind != RootKind::unequal_sizes ||
      !microbatches_differ(*root.callers.front().call, *root.callers.back().call))
    return Declined{"no two stages differ in their number of microbatches"};
  Blame blame;
  for (const Participant& end : root.callers)
    (count_in_step_before(*end.call) == end.call->microbatches() ? blame.others : blame.culprits).push_back(end);
  blame.is_tie = blame.culprits.size() != 1;
  if (blame.is_tie) blame = {root.callers, {}, kReasonForATie, true};
  const Participant& odd = blame.culprits.front();
  const Participant& usual = blame.is_tie ? blame.culprits.back() : blame.others.front();
  if (!blame.is_tie) blame.reason = fmt::format("in the step before, both ran {}", usual.call->microbatches());
  Finding finding = make_finding(Code::collective_mismatch, root, blame);
  finding.summary =
      fmt::format("at step {}, stage {} ({}) runs {} microbatches where stage {} ({}) runs {}", odd.call->step,
                  odd.call->place.stage, name_ranks({odd.rank()}), odd.call->microbatches(), usual.call->place.stage,
                  name_ranks({usual.rank()}), usual.call->microbatches());
  finding.help =
      "build the schedule with the same number of microbatches on every stage; broadcast it if only one knows it";
  return finding;
}

}  // namespace whyhang
