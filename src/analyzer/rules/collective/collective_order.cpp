#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <set>
#include <span>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/flow/site_order.h"
#include "analyzer/match/collectives.h"
#include "analyzer/match/launch_order.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

// The ranks that are in all of the cycle's groups, and not seen in it.
std::size_t count_unheard(const Root& root) {
  std::size_t unheard = std::numeric_limits<std::size_t>::max();
  for (const Participant& participant : root.callers) {
    if (participant.member != nullptr)
      unheard = std::min(unheard, std::max<std::size_t>(participant.member->communicator->size, root.callers.size()) -
                                      root.callers.size());
  }
  return unheard == std::numeric_limits<std::size_t>::max() ? 0 : unheard;
}

// A cycle through a broadcast is no proof, since the algorithm decides whom a member needs. Once it has stalled, that
// is the only doubt if no thread, timeout or kernel could still change anything.
bool has_nothing_else_to_do(const Participant& participant) {
  const auto is_blocked = [](const Thread& thread) {
    return !thread.alive || (thread.wait && !thread.wait->has_timeout && thread.only_python_thread);
  };
  const auto has_known_obstacle = [](const Member& member) {
    return member.head.calls.empty() || member.head.calls.front()->stage == Stage::running ||
           !member.head.behind.empty();
  };
  const Process& process = *participant.process;
  return participant.call != nullptr && !process.threads.empty() && std::ranges::all_of(process.threads, is_blocked) &&
         std::ranges::all_of(process.members, has_known_obstacle);
}

bool has_never_called(const Participant& participant, const Participant& model) {
  return model.call != nullptr && std::ranges::none_of(participant.process->calls, [&](const Call& call) {
           return call.member->communicator == model.member->communicator && calls_agree(call, *model.call);
         });
}

// Where each is in a branch of its own, the other's may yet make the call.
bool is_in_a_branch_alone(const Participant& odd, const Participant& usual) {
  SiteOrder order;
  return order.find_conditions(odd.site(), usual.site()).empty() !=
         order.find_conditions(usual.site(), odd.site()).empty();
}

Finding make_finding_of_opposite_orders(const Root& root) {
  const std::vector<Side> sides = split_by_call(root.callers, root.kind);
  const Blame blame = pick_odd_ranks(sides, count_unheard(root));
  Finding finding = make_finding(Code::collective_order, root, blame);
  std::set<const Communicator*> communicators;
  for (const Participant& participant : root.callers) communicators.insert(participant.member->communicator);
  finding.summary =
      fmt::format("{} launched calls on {} in {}", name_ranks(finding.culprit_ranks),
                  count_of(communicators.size(), "NCCL communicator"),
                  blame.is_tie ? "different orders" : "another order than " + name_ranks(ranks_of(blame.others)));
  for (const Side& side : std::span(sides).first(std::min<std::size_t>(sides.size(), 4)))
    finding.details.push_back(
        fmt::format("{} began with {}", name_ranks(ranks_of(side)), name_call_and_group(side.front())));
  finding.help =
      "launch these calls in one order on every rank and from one thread, or between ncclGroupStart and ncclGroupEnd";
  return finding;
}

}  // namespace

Outcome launch_order_deadlock(const Root& root) {
  if (!root.is_of_launch_order) return Declined{"no cycle rests on the order of launches on a GPU"};
  Finding finding = make_finding_of_opposite_orders(root);
  finding.details.push_back(fmt::format(
      "none has ended in {:.0f} s: a deadlock if a GPU cannot run them at once, though a dead link looks the same",
      std::ranges::min(root.callers, {}, &Participant::waited).waited()));
  return finding;
}

Outcome collective_order(const Root& root) {
  if (root.kind != RootKind::cycle || (!root.proven && !std::ranges::all_of(root.callers, has_nothing_else_to_do)))
    return Declined{"there is no cycle, or a rank in it has other work that may end it"};
  const std::vector<Side> sides = split_by_call(root.callers, root.kind);
  Root whole = root;
  add_ranks_with_the_same_calls(whole.callers);
  Blame blame = pick_odd_ranks(split_by_call(whole.callers, root.kind), count_unheard(whole));
  // A rank outside the cycle has a vote, but nobody waits for it, so it is no culprit.
  if (blame.is_tie || !std::ranges::includes(ranks_of(root.callers), ranks_of(blame.culprits)))
    blame = pick_odd_ranks(sides, count_unheard(root));
  Finding finding = make_finding(Code::collective_order, root, blame);
  const std::vector<std::string> cycle = describe_cycle(root.callers);
  finding.details.insert(finding.details.begin(), cycle.begin(), cycle.end());
  const Participant& odd = blame.culprits.front();
  const Participant& usual = blame.is_tie ? sides.back().front() : blame.others.front();
  finding.summary =
      blame.is_tie ? fmt::format("{} wait for each other in a cycle of calls", name_ranks(ranks_of(root.callers)))
      : sides.size() > 2
          ? fmt::format("{} entered {}{}, and now {} wait for each other", name_ranks({odd.rank()}), name_call(odd),
                        name_group_of(odd), name_ranks(ranks_of(root.callers)))
          : fmt::format("{} entered {}{} while {} entered {}{}", name_ranks(finding.culprit_ranks), name_call(odd),
                        name_group_of(odd), name_ranks(ranks_of(blame.others)),
                        name_call(usual) == name_call(odd) ? "it" : name_call(usual), name_group_of(usual));
  finding.help =
      "make these calls in one order on every rank, also across groups: do not let it depend on the rank or its data";
  add_branches(finding, blame);
  if (odd.call != nullptr && usual.call != nullptr && is_graph_cut(*odd.call, *usual.call)) {
    finding.code = Code::collective_missing;
    finding.help = kAdviceOnCutGraph;
  } else if (add_conditions(finding, blame) && has_never_called(usual, odd) && is_in_a_branch_alone(odd, usual)) {
    finding.code = Code::collective_missing;
    finding.help = kAdviceOnBranch;
  }
  return finding;
}

void order_by_luck(const Job& job, Findings& findings) {
  const std::optional<Root> root = find_opposite_orders(job);
  if (!root) return;
  Finding finding = make_finding_of_opposite_orders(*root);
  finding.severity = Severity::warning;
  finding.verdict = Verdict::hazard;
  finding.basis = Basis::recorded_fault;
  finding.details.emplace_back(
      "the calls completed, but they deadlock whenever the GPU cannot run them at the same time");
  findings.push_back(std::move(finding));
}

Explanation explanation_of_collective_order() {
  return {Code::collective_order,
          "Collectives",
          "Ranks use several groups in different orders",
          "Each rank waits in one group for a rank that waits in another. If the job got through, it is a warning: "
          "NCCL launches that are ordered differently can deadlock on another run, when the GPU cannot run them at "
          "the same time. If such launches never end, it is a stall.",
          "python",
          "first, second = (a, b) if rank == 0 else (b, a)\n"
          "dist.all_reduce(x, group=first)\n"
          "dist.all_reduce(y, group=second)",
          {"Make the calls in one order on every rank, whatever the rank and its data.",
           "Launch them from one thread, or inside one ncclGroupStart and ncclGroupEnd."}};
}

}  // namespace whyhang
