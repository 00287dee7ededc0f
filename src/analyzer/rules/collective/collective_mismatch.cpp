#include <fmt/format.h>

#include <algorithm>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/framework_terms.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

constexpr std::string_view kAdviceOnOtherCalls =
    "make the same calls in the same order on every rank: look for a branch or a loop that differs between ranks";
constexpr std::size_t kMaxSides = 3;
constexpr std::size_t kMaxRanksReadWhole = 32;  // with the default history

Ranks ranks_outside_backward(const Root& root) {
  Ranks ranks;
  for (const Participant& participant : root.callers) {
    if (!participant.call->in_backward) ranks.insert(participant.rank());
  }
  return ranks;
}

bool are_of_different_modules(const Call& left, const Call& right) {
  return left.is_of_fsdp() && right.is_of_fsdp() && left.module != nullptr && right.module != nullptr &&
         left.module != right.module;
}

bool is_of_zero(const Call& call) {
  return call.purpose == trace::Purpose::zero_parameters || call.purpose == trace::Purpose::zero_gradients;
}

// The line that starts a framework's loop is the site of many calls, whose arguments are not the user's to change.
std::string_view advice_of_framework(const Call& call) {
  for (const Replica& replica : call.member->process->replicas) {
    if (replica.site == call.site && replica.source.loss != nullptr)
      return terms_of(replica.source.framework).own_collectives;
  }
  return {};
}

std::string_view advise(const Call& left, const Call& right) {
  const trace::Signature& one = left.signature;
  const trace::Signature& other = right.signature;
  if (are_of_different_modules(left, right))
    return "run the same FSDP modules in the same order on every rank; with no data, use a dummy input and a zero "
           "weight";
  if (is_of_zero(left) && is_of_zero(right))
    return "ZeRO needs the same modules to run on every rank; with no data, use a dummy input and a zero weight";
  if (left.purpose == trace::Purpose::buffers && left.replica == nullptr && right.purpose != left.purpose)
    return "where only some ranks evaluate, call model.module: the wrapper broadcasts its buffers even under no_grad";
  if (is_graph_cut(left, right)) return kAdviceOnCutGraph;
  if (const std::string_view advice = advice_of_framework(left); left.site == right.site && !advice.empty())
    return advice;
  const bool are_other_tensors = one.type != other.type && one.count != other.count;
  const bool are_from_other_places =
      left.site != right.site || (left.stack != right.stack && left.stack != nullptr && right.stack != nullptr);
  if (are_from_other_places || one.operation != other.operation || left.purpose != right.purpose || are_other_tensors)
    return kAdviceOnOtherCalls;
  if (one.peer != other.peer) return "pass the same root (src or dst) on every rank; broadcast it first if it varies";
  if (one.reduction != other.reduction) return "pass the same reduction on every rank";
  if (one.type != other.type) return "convert the tensor to the same type on every rank";
  if (left.module != nullptr && !left.is_of_fsdp() && left.function.empty())
    return "ranks that share a layer need inputs of the same shape: give them the same batch, not one for each global "
           "rank";
  return "pass the same number of elements on every rank: pad to a common size, or exchange the sizes first";
}

std::string summarise_two_sides(const Blame& blame) {
  const Participant& odd = blame.culprits.front();
  const Participant& usual = blame.others.front();
  const std::string culprits = name_ranks(ranks_of(blame.culprits));
  const std::string others = name_ranks(ranks_of(blame.others));
  return are_of_different_modules(*odd.call, *usual.call)
             ? fmt::format("{} ran the FSDP module {} where {} ran {}", culprits, *odd.call->module, others,
                           *usual.call->module)
             : fmt::format("{} called {} where {} called {}", culprits, spell_call(odd), others, spell_call(usual));
}

}  // namespace

Outcome collective_mismatch(const Root& root) {
  if (root.kind != RootKind::mismatch && root.kind != RootKind::lost_mismatch)
    return Declined{"no two calls at one position differ"};
  const Communicator& communicator = *root.callers.front().member->communicator;
  const std::vector<Side> sides = split_by_call(root.callers, root.kind);
  const Blame blame = pick_odd_ranks(root);
  Finding finding = make_finding(Code::collective_mismatch, root, blame);
  const std::string culprits = name_ranks(finding.culprit_ranks);

  if (root.kind == RootKind::lost_mismatch) {
    finding.summary =
        fmt::format("{} made different calls{} in {}, before collective {}", culprits,
                    blame.is_tie ? "" : " from " + name_ranks(ranks_of(blame.others)), communicator.name, root.index);
    finding.details.emplace_back("the first difference is older than the calls that are known");
    finding.help =
        root.job->processes.size() > kMaxRanksReadWhole
            ? "analyze the traces of these ranks and a few others alone: of a wide job only the latest calls are read"
            : kAdviceOnLostHistory;
    return finding;
  }

  const Participant& odd = blame.culprits.front();
  const Participant& usual = blame.is_tie ? sides.back().front() : blame.others.front();
  const bool two_sides = !blame.is_tie && sides.size() == 2;
  finding.summary = two_sides      ? summarise_two_sides(blame)
                    : blame.is_tie ? culprits + " disagree on a collective"
                                   : fmt::format("{} {} with the rest on a collective", culprits,
                                                 agree(finding.culprit_ranks, "disagrees", "disagree"));
  const bool is_all_said = two_sides && !are_of_different_modules(*odd.call, *usual.call);

  std::vector<std::string> details;
  for (std::size_t index = 0; !is_all_said && index < std::min(sides.size(), kMaxSides); ++index) {
    details.push_back(
        fmt::format("{} called {}", name_ranks(ranks_of(sides[index])), spell_call(sides[index].front())));
  }
  if (sides.size() > kMaxSides)
    details.back() += fmt::format("; the rest made {}", count_of(sides.size() - kMaxSides, "other call"));
  details.push_back(fmt::format("this is collective {} of {} ({}){}", root.index, communicator.name,
                                communicator.backend_name(), root.index == 0 ? "" : ", and all before it agree"));
  // MPICH pairs blocking and non-blocking calls apart.
  const bool may_be_right = communicator.traits().functions_must_agree && odd.call->function != usual.call->function;
  if (finding.verdict == Verdict::hazard)
    details.emplace_back(may_be_right
                             ? "the calls completed, but MPI forbids this order: it may hang or give a wrong result"
                             : "the calls completed, so their result is wrong");
  if (!root.absent.empty()) {
    details.push_back(fmt::format("{} had not got that far, or {}", name_ranks(ranks_of(root.absent)),
                                  root.absent.front().process->is_attached()
                                      ? "had left the call, and its arguments with it"
                                      : "left no record of it"));
  }
  finding.details.insert(finding.details.begin(), details.begin(), details.end());
  finding.help = advise(*odd.call, *usual.call);
  if (is_graph_cut(*odd.call, *usual.call)) {
    finding.details.push_back(
        fmt::format("the backward of {} did not reach that call, so its autograd graph is cut or differs there",
                    name_ranks(ranks_outside_backward(root))));
  }
  const std::string_view advice = add_branches(finding, blame);
  // A framework knows best how to keep its own calls in step, but not its loop.
  const bool is_help_general = finding.help == kAdviceOnOtherCalls ||
                               (finding.help == advice_of_framework(*odd.call) && advice == kAdviceOnLoop);
  if (add_conditions(finding, blame) && odd.call->purpose == trace::Purpose::unknown &&
      usual.call->site != odd.call->site)
    finding.help = kAdviceOnBranch;
  if (!advice.empty() && is_help_general) finding.help = advice;
  return finding;
}

Explanation explanation_of_collective_mismatch() {
  return {Code::collective_mismatch,
          "Collectives",
          "Ranks made different calls at the same position in a group",
          "Collectives pair by their order in a group, not by name. At one position the ranks differ in operation, "
          "count, type, reduction or root. That can hang, crash or give wrong numbers, so the earliest difference "
          "is reported even if the call completed. The same holds for a send and its receive, and for each pair of "
          "ranks in an all_to_all, whose sizes must be equal.",
          "python",
          "if rank == 0:\n"
          "    dist.all_reduce(metric)\n"
          "dist.barrier()",
          {"Make the same calls in the same order on every rank: move the call out of the branch.",
           "Give the ranks that take the branch a group of their own.",
           "Pad tensors to one size, and cast them to one type, before the call.",
           "Give each receive the size of its send. Exchange the splits of an all_to_all after their last change.",
           "Under FSDP, run the same modules in the same order on every rank."}};
}

}  // namespace whyhang
