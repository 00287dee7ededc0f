// A kernel can wait for another rank with no call to show it, as with NCCL's signals, symmetric memory and NVSHMEM. Its
// device then looks stuck in work of its own.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/kernel_findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

bool is_idle(const Process& process, Seconds least) {
  if (process.life == Life::stopped || process.ended_well()) return true;
  const auto is_waiting = [](const Thread& thread) { return thread.wait && !thread.wait->in_background; };
  const auto is_in_a_call = [](const Member& member) { return !member.head.calls.empty(); };
  return process.life != Life::unrecorded && process.quiet_for() >= least &&
         std::ranges::none_of(process.threads, is_waiting) && std::ranges::none_of(process.members, is_in_a_call);
}

// Those that share a communicator with a stalled device, and have done nothing for much of that time.
Participants find_idle_peers(const Root& root, bool counts_finished) {
  std::set<const Communicator*> shared;
  std::set<const Process*> seen;
  for (const Participant& participant : root.absent) {
    seen.insert(participant.process);
    for (const Member& member : participant.process->members) shared.insert(member.communicator);
  }
  const Seconds least = longest_wait(root.absent) / 2;
  Participants idle;
  for (const Communicator* communicator : shared) {
    for (const Member* member : communicator->members) {
      const Process& process = *member->process;
      if (seen.insert(&process).second && is_idle(process, least) && (counts_finished || !process.ended_well()))
        idle.push_back({&process, member});
    }
  }
  std::ranges::sort(idle, {}, &Participant::rank);
  return idle;
}

std::string describe_stalled(const Root& root) {
  const Ranks ranks = ranks_of(root.absent);
  return fmt::format("the {} of {} {} stood still for {:.0f} s", agree(ranks, "GPU", "GPUs"), name_ranks(ranks),
                     agree(ranks, "has", "have"), longest_wait(root.absent));
}

std::string describe_idle(const Participants& idle) {
  const Participant& first = idle.front();
  const Ranks ranks = ranks_of(idle);
  if (first.process->life == Life::stopped || first.process->ended_well()) return describe_life(ranks, *first.process);
  const Stack* stack = stack_of(first);
  const bool are_alike = stack != nullptr && std::ranges::all_of(idle, [&](const Participant& participant) {
                           return stack_of(participant) != nullptr && stack_of(participant)->site == stack->site;
                         });
  return fmt::format("{} {} made no call for {:.0f} s{}{}", name_ranks(ranks),
                     first.process->has_ended() ? "had" : agree(ranks, "has", "have"), first.process->quiet_for(),
                     are_alike ? ": " + describe_activity(*stack) : "",
                     are_alike && stack->site != nullptr ? " at " + name_site(*stack->site) : "");
}

// The stalled devices are among those who wait.
Finding make_finding_with_waiting_devices(Code code, const Root& root, const Participants& culprits) {
  Finding finding = make_finding(code, root, {.culprits = culprits});
  for (const Participant& participant : root.absent) add_waiting(finding, participant);
  name_kernels(finding, root.absent, Role::waiting);
  return finding;
}

Finding blame_idle_peers(const Root& root, const Participants& idle, bool can_wait) {
  const Stack* stack = stack_of(idle.front());
  const bool is_stuck = can_wait && stack != nullptr && idle.front().process->life != Life::stopped &&
                        !idle.front().process->ended_well();
  Finding finding =
      make_finding_with_waiting_devices(is_stuck ? Code::rank_stuck : Code::stall_unexplained, root, idle);
  finding.summary = describe_idle(idle);
  finding.details.insert(
      finding.details.begin(),
      describe_stalled(root) + (can_wait ? ", and this job's kernels can wait for other ranks"
                                         : ": their kernels may be waiting for it, or be stuck themselves"));
  add_stacks(finding, idle, *root.job);
  finding.help = is_stuck
                     ? advise_on(*stack) + "; if it is only slow, raise --timeout"
                     : fmt::format("find out why {} fell behind; --kernels names the kernels in which the others stand",
                                   name_ranks(ranks_of(idle)));
  return finding;
}

Finding give_both_readings(const Root& root, const Participants& idle) {
  Finding finding = make_finding_with_waiting_devices(Code::stall_unexplained, root, {});
  const std::string peers = name_ranks(ranks_of(idle.empty() ? root.bystanders : idle));
  finding.summary = describe_stalled(root);
  finding.details.insert(finding.details.begin(),
                         {fmt::format("a kernel there is stuck, or it waits for {}", peers),
                          idle.empty() ? describe_waiters(root.bystanders) : describe_idle(idle)});
  add_stacks(finding, idle, *root.job);
  finding.help =
      fmt::format("name the kernel with --kernels; if it waits for a signal, see why {} did not send it", peers);
  return finding;
}

}  // namespace

// Several devices seldom get stuck by themselves at once, while their peers get through.
Outcome wait_in_a_kernel(const Root& root) {
  if (root.kind != RootKind::busy_device || is_call_kept_from_starting(root.absent.front()))
    return Declined{"no device is held up in a kernel"};
  const std::size_t stalled = root.absent.size();
  const bool can_wait = std::ranges::all_of(
      root.absent, [](const Participant& participant) { return participant.process->has_unrecorded_waits(); });
  const Participants idle = find_idle_peers(root, can_wait || stalled > 1);
  if (!idle.empty() && (stalled > idle.size() || (can_wait && stalled == idle.size())))
    return blame_idle_peers(root, idle, can_wait);
  const bool is_in_doubt = idle.empty() ? can_wait && !root.bystanders.empty() && stalled >= root.bystanders.size()
                                        : can_wait || stalled == idle.size() + root.bystanders.size();
  if (!is_in_doubt) return Declined{"nothing suggests that the kernel waits for a peer"};
  return give_both_readings(root, idle);
}

}  // namespace whyhang
