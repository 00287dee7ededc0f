// Finalize, destroy, abort and revoke. None of these is a proof, since another thread may yet release what they await.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

bool is_held_by_a_graph(const Participant& participant) {
  return participant.member != nullptr && participant.member->live_graph;
}

// PyTorch aborts on a thread of its own, which has no Python frames.
void add_waiting_threads(Finding& finding, const Participants& participants) {
  for (const Participant& participant : participants) {
    const Stack* stack = participant.site() == nullptr ? stack_of(participant) : nullptr;
    if (stack != nullptr && stack->site != nullptr) add_culprit_at(finding, participant, stack->site, "is here");
  }
}

std::string describe_teardown(const Participants& participants) {
  const Ranks ranks = ranks_of(participants);
  return fmt::format("{} {} been in {}{} for {:.0f} s", name_ranks(ranks),
                     participants.front().process->has_ended() ? "had" : agree(ranks, "has", "have"),
                     name_call(participants.front()), name_group_of(participants.front()), longest_wait(participants));
}

Finding explain_live_graph(const Root& root, const Participants& held) {
  Finding finding = make_finding(Code::rank_stuck, root, {.culprits = held});
  add_waiting_threads(finding, held);
  for (const Participant& participant : held) {
    const auto [capture, first_call] = *participant.member->live_graph;
    if (capture != nullptr)
      add_location(finding, Role::origin, capture, *participant.process, participant.rank(), "captures the graph");
    if (first_call != nullptr && first_call != capture)
      add_location(finding, Role::origin, first_call, *participant.process, participant.rank(),
                   "its first call in that group");
  }
  const Site* capture = held.front().member->live_graph->capture;
  finding.summary = describe_teardown(held);
  finding.details.push_back(fmt::format("NCCL waits there until a CUDA graph is destroyed that captured its calls{}",
                                        capture == nullptr ? "" : " at " + name_site(*capture)));
  finding.help =
      "destroy that graph before the group: call graph.reset(), or cudaGraphExecDestroy and cudaGraphDestroy";
  return finding;
}

// They are blamed only as the end of a chain of waits.
Finding explain_slow_teardown(const Root& root, const Participants& stuck) {
  const Participants culprits = root.bystanders.empty() ? Participants{} : stuck;
  Finding finding = make_finding(Code::stall_unexplained, root, {.culprits = culprits});
  add_waiting_threads(finding, culprits);
  finding.summary = describe_teardown(stuck);
  finding.details.emplace_back(
      "NCCL waits there for the GPU, for graphs that captured its calls and for peers; the traces show none of these");
  finding.help = "synchronize and destroy all CUDA graphs first; NCCL_DEBUG=INFO shows how far the teardown gets";
  return finding;
}

// Some have begun to leave, and NCCL holds them there for ranks that still wait for their calls.
Finding explain_early_teardown(const Root& root) {
  Participants leaving;
  Participants staying;
  for (const Participant& participant : root.callers)
    (participant.is_in_teardown() ? leaving : staying).push_back(participant);
  const bool is_tie = leaving.size() == staying.size();
  const Participants& fewer = leaving.size() < staying.size() ? leaving : staying;
  Finding finding =
      make_finding(Code::collective_missing, root, {.culprits = is_tie ? root.callers : fewer, .is_tie = is_tie});
  finding.summary = fmt::format("{} went on to {} while {} still {} for {}", name_ranks(ranks_of(leaving)),
                                name_call(leaving.front()), name_ranks(ranks_of(staying)),
                                agree(ranks_of(staying), "waits", "wait"), agree(ranks_of(leaving), "it", "them"));
  finding.details = describe_cycle(root.callers);
  finding.help = "every rank must make each call: look for a branch or a loop length that differs between ranks";
  return finding;
}

// The ranks end their communicators in different orders.
Finding explain_crossed_teardowns(const Root& root) {
  Finding finding = make_finding(Code::collective_order, root, {.culprits = root.callers, .is_tie = true});
  finding.summary = fmt::format("{} end their communicators in different orders", name_ranks(finding.culprit_ranks));
  finding.details = describe_cycle(root.callers);
  finding.help = "destroy the groups in one order on every rank";
  return finding;
}

}  // namespace

Outcome stuck_teardown(const Root& root) {
  Participants stuck;
  std::ranges::copy_if(root.callers, std::back_inserter(stuck),
                       [longest = longest_wait(root.callers)](const Participant& participant) {
                         return participant.is_in_teardown() && participant.waited() >= longest / 2;
                       });
  if (stuck.empty()) return Declined{"no rank has waited long in a teardown"};
  const bool is_all = std::ranges::all_of(root.callers, &Participant::is_in_teardown);
  if (root.kind == RootKind::cycle) return is_all ? explain_crossed_teardowns(root) : explain_early_teardown(root);
  if (root.kind != RootKind::no_progress) return Declined{"the teardown waits for a cause that a later rule names"};
  Participants held;
  std::ranges::copy_if(stuck, std::back_inserter(held), is_held_by_a_graph);
  return held.empty() ? explain_slow_teardown(root, stuck) : explain_live_graph(root, held);
}

}  // namespace whyhang
