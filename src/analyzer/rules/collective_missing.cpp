#include <fmt/format.h>

#include <algorithm>

#include "analyzer/rules/drafting.h"
#include "analyzer/rules/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

// Ranks that have ended, or closed the group, never made a call that others did.
Finding explain_absence(const Root& root) {
  Parties everyone = root.callers;
  everyone.insert(everyone.end(), root.absent.begin(), root.absent.end());
  const Party& caller = root.callers.front();
  const bool is_transfer = caller.call != nullptr && caller.call->channel != nullptr;
  const std::size_t size = std::max<std::size_t>(is_transfer ? 0 : caller.member->communicator->size, everyone.size());
  const Blame blame = pick_odd_ranks(split_into_camps(everyone, root.kind), size - everyone.size());
  Finding finding = draft_finding(Code::collective_missing, root, blame);

  const std::string absent = name_ranks(ranks_of(root.absent));
  const std::string callers = name_ranks(ranks_of(root.callers));
  const std::string_view left = root.absent.front().process->ended_well() ? "ended" : "closed the group";
  const bool blames_absent = finding.culprit_ranks.contains(root.absent.front().rank()) && !blame.is_tie;
  finding.summary = blames_absent ? fmt::format("{} {} without joining {}, which {} called", absent, left,
                                                name_call_and_group(caller), callers)
                                  : fmt::format("{} called {}, but {} {} without joining it", callers,
                                                name_call_and_group(caller), absent, left);
  finding.help =
      "every rank of a group must make each of its calls: look for a branch, an early exit or a loop length that "
      "differs between ranks";
  if (caller.call != nullptr && caller.call->in_backward && caller.call->purpose == trace::Purpose::unknown)
    finding.help = kAdviceOnCutGraph;
  add_rank_condition(finding, root, blame);
  return finding;
}

}  // namespace

std::optional<Finding> collective_missing(const Root& root) {
  if (root.kind == RootKind::absence && std::ranges::all_of(root.absent, has_left_the_group))
    return explain_absence(root);
  return std::nullopt;
}

}  // namespace whyhang
