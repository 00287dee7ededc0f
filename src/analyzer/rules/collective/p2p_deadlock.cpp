#include <fmt/format.h>

#include <algorithm>

#include "analyzer/describe/cycles.h"
#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {

namespace {

std::string advise_on_transfers(const Participants& waiters) {
  const auto sends = std::ranges::count(waiters, trace::Operation::send, [](const Participant& participant) {
    return participant.call->signature.operation;
  });
  const bool has_tags = waiters.front().member->communicator->backend == trace::Backend::gloo;
  const std::string_view remedy = sends == std::ssize(waiters) ? "let one of these ranks receive first"
                                  : sends == 0                 ? "let one of these ranks send first"
                                                               : "put each send and its recv in the same order";
  return fmt::format("{}, or post them all with batch_isend_irecv; check that the peers {}agree", remedy,
                     has_tags ? "and tags " : "");
}

}  // namespace

std::optional<Finding> p2p_deadlock(const Root& root) {
  if (root.kind != RootKind::cycle || !root.proven ||
      !std::ranges::all_of(root.callers, &Participant::is_in_a_transfer))
    return std::nullopt;

  Finding finding = make_finding(Code::p2p_deadlock, root, {.culprits = root.callers, .is_tie = true});
  finding.summary = fmt::format("{} wait for each other in sends and receives", name_ranks(finding.culprit_ranks));
  finding.details = describe_cycle(root.callers);
  finding.help = advise_on_transfers(root.callers);
  return finding;
}

}  // namespace whyhang
