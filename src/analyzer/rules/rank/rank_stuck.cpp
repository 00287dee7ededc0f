#include <fmt/format.h>

#include <algorithm>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

constexpr const char* kIfOnlySlow = "; if it is only slow, raise --timeout";

// ": blocked on a lock at train.py:41", or nothing if they stand at different lines.
std::string describe_common_state(const Participants& participants) {
  const Stack& stack = *stack_of(participants.front());
  const auto is_alike = [&](const Participant& participant) { return stack_of(participant)->site == stack.site; };
  if (!std::ranges::all_of(participants, is_alike)) return {};
  return fmt::format(": {}{}", describe_activity(stack), stack.site == nullptr ? "" : " at " + name_site(*stack.site));
}

bool is_polling(const Participant& participant) {
  return std::ranges::any_of(participant.process->threads, &Thread::is_polling);
}

}  // namespace

// A rank that is absent and made a call a moment ago is only on its way, perhaps because it waited for the stuck one
// too.
Outcome rank_stuck(const Root& root) {
  if (root.kind != RootKind::absence) return Declined{"no call waits for an absent rank"};
  const Seconds waited = longest_wait(root.callers);
  Blame blame;
  std::ranges::copy_if(root.absent, std::back_inserter(blame.culprits), [&](const Participant& participant) {
    const Stack* stack = stack_of(participant);
    const bool is_on_its_way_out =
        stack != nullptr && stack->site == nullptr && participant.process->life == Life::exited;
    // From outside, a rank may be known to be quiet only since the first look.
    const Seconds known_wait = std::min(waited, participant.process->attach_timeout.value_or(waited));
    return stack != nullptr && stack->quiet_for >= known_wait / 2 && !is_on_its_way_out;
  });
  if (blame.culprits.empty()) return Declined{"no absent rank has been seen to stand still for long"};
  Participants polling;
  std::ranges::copy_if(blame.culprits, std::back_inserter(polling), is_polling);
  if (polling.size() < blame.culprits.size()) std::erase_if(blame.culprits, is_polling);
  Finding finding = make_finding(Code::rank_stuck, root, blame);
  const Stack& stack = *stack_of(blame.culprits.front());
  const Ranks& ranks = finding.culprit_ranks;
  finding.summary =
      fmt::format("{} {} made no call for {:.0f} s", name_ranks(ranks),
                  blame.culprits.front().process->has_ended() ? "had" : agree(ranks, "has", "have"), stack.quiet_for);
  finding.summary += describe_common_state(blame.culprits);
  finding.details.push_back(describe_waiters(callers_of_main_call(root.callers)));
  if (const Ranks pollers = ranks_of(polling); !pollers.empty())
    finding.details.push_back(fmt::format("{} {} for a message, and may be waiting for its sender", name_ranks(pollers),
                                          agree(pollers, "polls", "poll")));
  add_stacks(finding, blame.culprits, *root.job);
  finding.help = explain_wait(finding, blame.culprits.front(), stack, *root.job) + kIfOnlySlow;
  return finding;
}

Outcome ranks_stand_still(const Standstill& standstill) {
  Finding finding = make_finding(Code::rank_stuck, standstill);
  const Ranks& ranks = finding.culprit_ranks;
  const auto is_leaving = [](const Participant& participant) { return is_at_its_exit(*participant.process); };
  const bool cannot_exit = std::ranges::all_of(standstill.blocked, is_leaving);
  const Process& first = *standstill.blocked.front().process;
  finding.summary = fmt::format(
      "{} {} for {:.0f} s{}", name_ranks(ranks),
      fmt::format("{} {}", agree(ranks, "has", "have"), cannot_exit ? "been unable to exit" : "done no work"),
      first.activity.idle_for, describe_common_state(standstill.blocked));
  finding.is_tie = ranks.size() > 1 && describe_common_state(standstill.blocked).empty();
  if (!standstill.ended.empty())
    finding.details.push_back(describe_life(ranks_of(standstill.ended), *standstill.ended.front().process));
  if (!standstill.behind.empty())
    finding.details.push_back(fmt::format("{} {} no work either, and may be waiting for {}",
                                          name_ranks(finding.waiting_ranks), agree(finding.waiting_ranks, "does", "do"),
                                          name_ranks(ranks)));
  if (first.activity.stage == trace::ExitStage::of_process)
    finding.help = "a library's exit handler or destructor blocks: shut that library down before the program ends";
  finding.help += kIfOnlySlow;
  return finding;
}

Explanation explanation_of_rank_stuck() {
  return {Code::rank_stuck,
          "Ranks",
          "A rank is alive and has stopped communicating",
          "Its peers have waited longer than --timeout while it is blocked or spinning outside any collective, "
          "such as in a DataLoader, on a lock or in input or output. This is a stall, not a proof: the rank may "
          "only be slow. The finding shows its line and stack, and those of a thread or child that it waits for. It is "
          "also given if no rank has done any work for that long, or the last one cannot exit. A rank is also stuck if "
          "it destroys or aborts an NCCL "
          "communicator while a CUDA graph that captured it still exists.",
          "python",
          "if rank == 0:\n"
          "    batch = queue.get()  # the thread that fills it has died\n"
          "dist.barrier()",
          {"Check what that line waits for, and give the wait a timeout.",
           "Call reset() on each CUDA graph before destroy_process_group().",
           "Tell each thread to stop before the program ends, or start it with daemon=True.",
           "If the rank is only slow, as in a checkpoint or a compilation, raise --timeout."}};
}

}  // namespace whyhang
