#include <fmt/format.h>

#include <algorithm>

#include "analyzer/rules/drafting.h"
#include "analyzer/rules/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

constexpr std::size_t kMostCamps = 4;

Ranks ranks_outside_backward(const Root& root) {
  Ranks ranks;
  for (const Party& party : root.callers) {
    if (!party.call->in_backward) ranks.insert(party.rank());
  }
  return ranks;
}

std::string advise(const Call& left, const Call& right) {
  const trace::Signature& one = left.signature;
  const trace::Signature& other = right.signature;
  if (left.module != nullptr && right.module != nullptr && left.module != right.module) {
    return "FSDP gathers a module's parameters from all ranks whenever one runs it: run the same modules in the same "
           "order "
           "on every rank, with a dummy input and a zero weight where there is no data";
  }
  if (left.purpose == trace::Purpose::buffers && left.replica == nullptr && right.purpose != left.purpose) {
    return "a forward of the DDP wrapper broadcasts its buffers, even without gradients: where only some ranks "
           "evaluate, "
           "call model.module instead";
  }
  if (is_graph_cut(left, right)) return std::string(kAdviceOnCutGraph);
  if (left.site != right.site || one.operation != other.operation || left.purpose != right.purpose) {
    return "every rank of a group must make the same collective calls in the same order: look for a branch or a loop "
           "that differs between ranks";
  }
  if (one.peer != other.peer) return "agree on the root first, for instance by broadcasting it from rank 0";
  if (one.reduction != other.reduction) return "pass the same reduction on every rank";
  if (one.type != other.type) return "convert the tensor to the same type on every rank";
  return "pass the same number of elements on every rank: pad to a common size, or exchange the sizes first";
}

}  // namespace

std::optional<Finding> collective_mismatch(const Root& root) {
  if (root.kind != RootKind::mismatch && root.kind != RootKind::lost_mismatch) return std::nullopt;
  const Communicator& communicator = *root.callers.front().member->communicator;
  const std::vector<Camp> camps = split_into_camps(root.callers, root.kind);
  const std::size_t unheard = std::max<std::size_t>(communicator.size, root.callers.size()) - root.callers.size();
  const Blame blame = pick_odd_ranks(camps, unheard);
  Finding finding = draft_finding(Code::collective_mismatch, root, blame);
  const std::string culprits = name_ranks(finding.culprit_ranks);

  if (root.kind == RootKind::lost_mismatch) {
    finding.summary =
        fmt::format("{} made different calls{} in {}, before collective {}", culprits,
                    blame.is_tie ? "" : " from " + name_ranks(ranks_of(blame.others)), communicator.name, root.index);
    finding.details.emplace_back(
        "the digests of their calls differ, but the history no longer holds the first difference");
    finding.help = "run again under `whyhang check`, or with a larger WHYHANG_HISTORY";
    return finding;
  }

  const Party& odd = blame.culprits.front();
  const Party& usual = blame.is_tie ? camps.back().front() : blame.others.front();
  const bool two_sides = !blame.is_tie && camps.size() == 2;
  finding.summary =
      two_sides ? fmt::format("{} called {} where {} called {}", culprits, spell_call(odd),
                              name_ranks(ranks_of(blame.others)), spell_call(usual))
                : fmt::format("{} {} on a collective", culprits, blame.is_tie ? "disagree" : "disagree with the rest");
  std::vector<std::string> details;
  for (std::size_t index = 0; !two_sides && index < std::min(camps.size(), kMostCamps); ++index) {
    details.push_back(
        fmt::format("{} called {}", name_ranks(ranks_of(camps[index])), spell_call(camps[index].front())));
  }
  details.push_back(fmt::format("this is collective {} of {} ({}){}", root.index, communicator.name,
                                name_of(communicator.backend), root.index == 0 ? "" : ", and all before it agree"));
  if (finding.verdict == Verdict::hazard) details.emplace_back("the calls completed, so their result is wrong");
  if (!root.absent.empty())
    details.push_back(fmt::format("no call of {} is recorded there", name_ranks(ranks_of(root.absent))));
  finding.details.insert(finding.details.begin(), details.begin(), details.end());
  finding.help = advise(*odd.call, *usual.call);
  if (is_graph_cut(*odd.call, *usual.call)) {
    finding.details.push_back(
        fmt::format("the backward of {} did not reach that call, so its autograd graph is cut or differs there",
                    name_ranks(ranks_outside_backward(root))));
  }
  if (add_rank_condition(finding, root, blame) && odd.call->purpose == trace::Purpose::unknown &&
      usual.call->site != odd.call->site)
    finding.help =
        "every rank of a group must make each of its calls: move this one out of the branch, or give the ranks that "
        "take the branch a group of their own";
  return finding;
}

}  // namespace whyhang
