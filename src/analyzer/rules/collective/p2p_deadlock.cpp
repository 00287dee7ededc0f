#include <fmt/format.h>

#include <algorithm>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {

namespace {

std::string advise_on_transfers(const Participants& waiters) {
  const auto sends = std::ranges::count(waiters, trace::Operation::send, [](const Participant& participant) {
    return participant.call->signature.operation;
  });
  const BackendTraits& traits = waiters.front().member->communicator->traits();
  const std::string_view remedy = sends == std::ssize(waiters) ? "let one of these ranks receive first"
                                  : sends == 0                 ? "let one of these ranks send first"
                                                               : "put each send and its recv in the same order";
  return fmt::format("{}, or post them all with {}; check that the peers {}agree", remedy, traits.posting_together,
                     traits.has_tags ? "and tags " : "");
}

}  // namespace

Outcome p2p_deadlock(const Root& root) {
  if (root.kind != RootKind::cycle || !root.proven ||
      !std::ranges::all_of(root.callers, &Participant::is_in_a_transfer))
    return Declined{"there is no proven cycle of sends and receives alone"};

  Finding finding = make_finding(Code::p2p_deadlock, root, {.culprits = root.callers, .is_tie = true});
  finding.summary = fmt::format("{} wait for each other in sends and receives", name_ranks(finding.culprit_ranks));
  finding.details = describe_cycle(root.callers);
  finding.help = advise_on_transfers(root.callers);
  return finding;
}

Explanation explanation_of_p2p_deadlock() {
  return {Code::p2p_deadlock,
          "Collectives",
          "Sends and receives wait for each other in a cycle",
          "Each rank is blocked in a send or recv whose other end comes after another blocked call. No rank is "
          "more at fault than the others, so all are listed.",
          "python",
          "dist.recv(inbox, src=(rank - 1) % world_size)\n"
          "dist.send(outbox, dst=(rank + 1) % world_size)",
          {"Post the sends and receives together with batch_isend_irecv.",
           "Let some ranks, such as the even ones, send first and the others receive first.",
           "Check that peers and tags agree."}};
}

}  // namespace whyhang
