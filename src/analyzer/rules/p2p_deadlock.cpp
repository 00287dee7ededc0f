#include <fmt/format.h>

#include <algorithm>

#include "analyzer/rules/cycles.h"
#include "analyzer/rules/drafting.h"
#include "analyzer/rules/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {

std::optional<Finding> p2p_deadlock(const Root& root) {
  const auto is_transfer = [](const Party& party) { return party.call != nullptr && party.call->channel != nullptr; };
  if (root.kind != RootKind::cycle || !root.proven || !std::ranges::all_of(root.callers, is_transfer))
    return std::nullopt;
  Finding finding = draft_finding(Code::p2p_deadlock, root, {.culprits = root.callers, .is_tie = true});
  finding.summary = fmt::format("{} wait for each other in sends and receives", name_ranks(finding.culprit_ranks));
  finding.details = describe_cycle(root.callers);
  finding.help =
      "post the sends and receives together with batch_isend_irecv, or let one side receive first; check that peers "
      "and tags agree";
  return finding;
}

}  // namespace whyhang
