#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

// Ranks that several different calls lack are at fault, however many they are.
Blame blame_for_absence(const Root& root) {
  const Participant& caller = root.callers.front();
  const auto awaited = [](const Participant& participant) {
    const Call* call = participant.call;
    return std::tuple(participant.member->communicator, call != nullptr ? call->channel : nullptr,
                      call != nullptr ? call->index() : 0);
  };
  const auto waits_elsewhere = [&](const Participant& participant) { return awaited(participant) != awaited(caller); };
  if (std::ranges::any_of(root.callers, waits_elsewhere)) return {root.absent, root.callers};
  Participants everyone = root.callers;
  everyone.insert(everyone.end(), root.absent.begin(), root.absent.end());
  add_ranks_with_the_same_calls(everyone);

  const std::size_t size =
      std::max<std::size_t>(caller.is_in_a_transfer() ? 0 : caller.member->communicator->size, everyone.size());
  // Without their call, the callers' side is not known to be one.
  if (caller.call == nullptr)
    return root.callers.size() > size - root.callers.size() ? Blame{root.absent, root.callers}
                                                            : Blame{.culprits = everyone, .is_tie = true};
  std::erase_if(everyone, [](const Participant& participant) {
    return participant.call == nullptr && !has_left_the_group(participant);
  });
  return pick_odd_ranks(split_by_call(everyone, root.kind), size - everyone.size());
}

std::string name_leaving(const Process& process) {
  if (!process.calls.empty() && process.calls.back().function == "MPI_Finalize") return "called MPI_Finalize";
  return process.ended_well() ? "ended" : "closed the group";
}

// Ranks that have ended, or closed the group, never made a call that others did.
Finding explain_absence(const Root& root) {
  const Participant& caller = root.callers.front();
  const Blame blame = blame_for_absence(root);
  Finding finding = make_finding(Code::collective_missing, root, blame);

  const std::string absent = name_ranks(ranks_of(root.absent));
  Participants alike;
  std::ranges::copy_if(root.callers, std::back_inserter(alike), [&](const Participant& participant) {
    return participant.member->communicator == caller.member->communicator && participant.site() == caller.site();
  });

  const std::string left = name_leaving(*root.absent.front().process);
  const bool blames_absent = finding.culprit_ranks.contains(root.absent.front().rank()) && !blame.is_tie;
  finding.summary = blames_absent ? fmt::format("{} {} without reaching {}", absent, left,
                                                name_missed_call(callers_of_main_call(alike)))
                                  : fmt::format("{} called {}, but {} {} without a matching call",
                                                name_ranks(ranks_of(alike)), name_call_and_group(caller), absent, left);
  finding.help =
      "every rank must make each call: look for a branch, an early exit or a loop length that differs between ranks";
  if (const std::string_view advice = add_branches(finding, blame); !advice.empty()) finding.help = advice;
  if (caller.call != nullptr && caller.call->in_backward && caller.call->purpose == trace::Purpose::unknown)
    finding.help = kAdviceOnCutGraph;
  add_conditions(finding, blame);
  return finding;
}

}  // namespace

Outcome collective_missing(const Root& root) {
  if (root.is_absence_for_good()) return explain_absence(root);
  return Declined{"no absent rank has left for good"};
}

Explanation explanation_of_collective_missing() {
  return {Code::collective_missing,
          "Collectives",
          "Ranks wait in a call that another rank will never make",
          "Every rank of a group must make each of its calls. The missing rank has ended or closed the group, or "
          "it has gone past a branch that only the callers took and waits for them somewhere else. In a backward, "
          "a rank misses the call if its autograd graph does not include it.",
          "python",
          "if rank != 0:\n"
          "    dist.barrier()\n"
          "dist.destroy_process_group()",
          {"Look for a branch, an early exit or a loop length that differs between ranks.",
           "Move the call out of the branch, or give the ranks that take it a group of their own.",
           "Keep the result of a collective in the graph on every rank, even when it is empty."}};
}

}  // namespace whyhang
