#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/match/transfers.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

bool is_in_a_call(const Participant& participant) {
  const Process& process = *participant.process;
  return std::ranges::any_of(process.threads, [](const Thread& thread) { return thread.wait.has_value(); }) ||
         std::ranges::any_of(process.members, [](const Member& member) { return !member.head.calls.empty(); });
}

// They have all fared alike. Neither the launcher's kill nor a silence that the waiter shares says why they are absent.
std::string describe_absent(const Participants& absent, const Participant& waiter) {
  const Process& process = *absent.front().process;
  const Ranks ranks = ranks_of(absent);
  const std::string_view doubt = std::ranges::any_of(absent, is_in_a_call) ? "busy with other work: slow, or in a loop"
                                                                           : "outside any recorded call: slow or stuck";
  if ((process.life == Life::no_news && waiter.process->life == Life::no_news) ||
      (process.life == Life::dead && process.termination.sent_by_parent != 0))
    return fmt::format("{} {} last seen {}", name_ranks(ranks), agree(ranks, "was", "were"), doubt);
  return describe_life(ranks, process) + (process.life == Life::running ? fmt::format(", {}", doubt) : "");
}

// An NCCL call only enqueues, so a rank can make it and exit with its part undone.
Ranks find_ranks_that_left_early(const Participant& waiter) {
  Ranks ranks;
  if (waiter.call == nullptr) return ranks;
  const Call& call = *waiter.call;
  const auto consider = [&](const Call* part) {
    if (part == nullptr || part->progress != trace::Progress::unknown) return;
    const Process& process = *part->member->process;
    if (process.ended_well() && process.device_is_followed) ranks.insert(part->member->rank);
  };
  if (call.channel != nullptr) {
    consider(counterpart_of(*call.member, *call.channel, call.index()));
  } else {
    for (const Member* member : call.member->communicator->members) consider(member->collectives.at(call.index()));
  }
  return ranks;
}

// Whom a call that is not matched waits for is not known, but a rank that has long been in no call is likely.
Participants find_suspects(const Root& root, const Participant& waiter) {
  Participants suspects;
  if (root.kind != RootKind::no_progress || waiter.member != nullptr || waiter.wait == nullptr ||
      waiter.wait->kind != trace::WaitKind::call)
    return suspects;
  for (const Process& process : root.job->processes) {
    const Participant participant{&process};
    const Stack* stack = stack_of(participant);
    if (stack != nullptr && stack->quiet_for >= waiter.waited() / 2 && !is_in_a_call(participant) &&
        !process.ended_well())
      suspects.push_back(participant);
  }
  return suspects;
}

}  // namespace

Outcome stall_unexplained(const Root& root) {
  const Participant& longest = *std::ranges::max_element(root.callers, {}, &Participant::waited);
  const Ranks callers = ranks_of(root.callers);
  const std::string waited = fmt::format("{} waited {:.0f} s", name_ranks(callers), longest.waited());
  const Participants suspects = find_suspects(root, longest);
  Finding finding =
      make_finding(Code::stall_unexplained, root, {.culprits = suspects.empty() ? root.absent : suspects});

  if (!suspects.empty()) {
    finding.summary =
        fmt::format("{} in a call that is not matched, and {} made none", waited, name_ranks(ranks_of(suspects)));
    finding.details.emplace_back("whom that call waits for is not recorded");
    add_stacks(finding, suspects, *root.job);
    finding.help = "check whether that rank has a part in the call; if it is only slow, raise --timeout";
  } else if (root.kind == RootKind::absence) {
    const Ranks& absent = finding.culprit_ranks;
    const Participants alike = callers_of_main_call(root.callers);
    finding.summary = fmt::format("{} {} not reached {}", name_ranks(absent),
                                  root.absent.front().process->has_ended() ? "had" : agree(absent, "has", "have"),
                                  name_missed_call(alike));
    std::map<Life, Participants> by_life;
    for (const Participant& participant : root.absent) by_life[participant.process->life].push_back(participant);
    for (const auto& [life, participants] : by_life) finding.details.push_back(describe_absent(participants, longest));
    finding.details.push_back(describe_waiters(alike));
    if (finding.waiting_ranks.size() > alike.size()) {
      finding.details.back() +=
          fmt::format("; {} are held up in all, for up to {:.0f} s", count_of(finding.waiting_ranks.size(), "rank"),
                      std::max(longest.waited(), longest_wait(root.bystanders)));
    }
    const Process& process = *root.absent.front().process;
    finding.help =
        process.has_ended()
            ? fmt::format("read the output of {}", name_ranks(absent))
            : fmt::format("see what it is doing with `whyhang attach {}` on {}; if it is only slow, raise --timeout",
                          process.pid, process.host);
  } else if (root.kind == RootKind::cycle) {
    finding.summary = waited + " for each other";
    finding.details = describe_cycle(root.callers);
    finding.details.emplace_back(
        "that is a deadlock unless another thread, a timeout or queued work ends it, which the traces cannot rule out");
    finding.help = "check that these ranks make their calls in the same order across groups";
  } else if (const Ranks left = find_ranks_that_left_early(longest); !left.empty()) {
    finding.summary = fmt::format("{} in {}", waited, name_call(longest));
    finding.details.push_back(
        fmt::format("{} made that call, and exited before the GPU had finished it", name_ranks(left)));
    finding.help = "wait for the GPU before exiting: call torch.cuda.synchronize() and destroy_process_group()";
  } else if (longest.member == nullptr && longest.wait != nullptr && longest.wait->kind == trace::WaitKind::enqueue) {
    finding.summary = fmt::format("{} in {}", waited, name_call(longest));
    finding.details.emplace_back(
        "NCCL waits there for a peer to connect, and its profiler interface does not say which");
    finding.help = "check that each first send meets its recv; a build that links libnccl.so shows the peers";
  } else {
    finding.summary = fmt::format("{} in {}", waited, name_call(longest));
    finding.details.emplace_back("no rank that has a trace is known to be missing from it");
    finding.help = "check that every rank started and is recorded, and then the network between them";
  }
  return finding;
}

Explanation explanation_of_stall_unexplained() {
  return {Code::stall_unexplained,
          "Ranks",
          "Ranks have waited past the timeout, and the evidence does not say why",
          "Typically a rank has left no trace, dump or stack. The finding names the rank at the end of the chain "
          "of waits if there is one, and says what was not seen.",
          "sh",
          "whyhang analyze dumps/  # holds the dumps of only some ranks",
          {"Collect the traces, dumps and logs of all ranks, and analyze them together.",
           "Run the job under `whyhang run`, and see with `whyhang doctor` what can be recorded there.",
           "If the job is only slow, raise --timeout."}};
}

}  // namespace whyhang
