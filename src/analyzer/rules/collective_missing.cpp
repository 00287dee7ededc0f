#include <fmt/format.h>

#include <algorithm>

#include "analyzer/rules/drafting.h"
#include "analyzer/rules/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

bool has_left(const Party& party) {
  return party.process->ended_well() ||
         (party.member->state == trace::CommunicatorState::closed && party.process->life != Life::exited);
}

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
  const bool blames_absent = finding.culprit_ranks.contains(root.absent.front().rank()) && !blame.is_tie();
  finding.summary = blames_absent ? fmt::format("{} {} without joining {}, which {} called", absent, left,
                                                name_call_and_group(caller), callers)
                                  : fmt::format("{} called {}, but {} {} without joining it", callers,
                                                name_call_and_group(caller), absent, left);
  finding.help =
      "every rank of a group must make each of its calls: look for a branch, an early exit or a loop length that "
      "differs between ranks";
  return finding;
}

// Each side waits in a call that the other would make only after its own.
Finding explain_cycle(const Root& root) {
  const std::vector<Camp> camps = split_into_camps(root.callers, root.kind);
  const Blame blame = pick_odd_ranks(camps, 0);
  Finding finding = draft_finding(Code::collective_missing, root, blame);
  std::vector<std::string> sides;
  for (const Camp& camp : camps) {
    const Ranks ranks = ranks_of(camp);
    sides.push_back(fmt::format("{} {} in {}", name_ranks(ranks), agree(ranks, "waits", "wait"),
                                name_call_and_group(camp.front())));
  }
  std::ranges::reverse(sides);
  finding.summary = sides.size() == 2 ? sides[0] + " while " + sides[1] : list_some(sides);
  finding.details.insert(finding.details.begin(), "each side lacks a call that the other cannot make while it waits");
  finding.help = "ranks that share groups must all make each call, and in the same order across those groups";
  return finding;
}

}  // namespace

std::optional<Finding> collective_missing(const Root& root) {
  if (root.kind == RootKind::cycle && root.proven) return explain_cycle(root);
  if (root.kind == RootKind::absence && std::ranges::all_of(root.absent, has_left)) return explain_absence(root);
  return std::nullopt;
}

}  // namespace whyhang
