// A kernel is blamed for a hang only if it is in flight, its launch has a witness, and that witness hangs its device.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/kernel_findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/match/roots.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

// A proof need not wait for the timeout. Few kernels run this long.
constexpr Seconds kWaitOfAHungKernel = 10;

struct HungKernel {
  Finding finding;
  Participants culprits;  // each where it stands behind the kernel, if that is known
  Participants waiting;
};

// A launch that has ended before may just be slow this time: what is undefined need not hang.
bool proves_hang(const Witness& witness, const KernelLaunch& launch) {
  return witness.assumptions.empty() && launch.is_first_of_its_kind;
}

const Participant* participant_of_process(const Participants& participants, const Process& process) {
  const auto found = std::ranges::find(participants, &process, &Participant::process);
  return found == participants.end() ? nullptr : &*found;
}

// The oldest unfinished kernel has not even started if it is behind a collective that waits for other ranks.
bool may_be_behind_a_call(const Process& process) {
  return std::ranges::any_of(process.members, [](const Member& member) {
    return member.state == trace::CommunicatorState::aborted ||
           std::ranges::count(member.head.calls, Stage::running, &Call::stage) != 0;
  });
}

bool is_stalled_device(const Root& root, const Process& process, Seconds timeout) {
  return root.kind == RootKind::busy_device && participant_of_process(root.absent, process) != nullptr &&
         has_stalled(root, timeout);
}

const Finding* find_hanging_fault(const Process& process, const std::vector<Root>& roots, Seconds timeout) {
  if (!process.wants_barriers_checked || !process.oldest_unfinished_kernel || process.ended_well() ||
      process.life == Life::unrecorded)
    return nullptr;
  const KernelLaunch& launch = *process.oldest_unfinished_kernel;
  const auto has_lasted = [&](Seconds limit) {
    return (launch.unfinished_seconds >= limit && !may_be_behind_a_call(process)) ||
           std::ranges::any_of(roots, [&](const Root& root) { return is_stalled_device(root, process, limit); });
  };
  if (launch.grid[0] == 0 || !has_lasted(std::min(timeout, kWaitOfAHungKernel))) return nullptr;
  for (const Finding& fault : check_launch(process, launch).findings) {
    if (fault.witness && fault.witness->hangs && (proves_hang(*fault.witness, launch) || has_lasted(timeout)))
      return &fault;
  }
  return nullptr;
}

void add_hung_process(const Process& process, const std::vector<Root>& roots, HungKernel& hung) {
  Participant culprit{&process};
  for (const Root& root : roots) {
    const Participant* participant = participant_of_process(root.absent, process);
    if (participant == nullptr || (root.kind != RootKind::busy_device && root.kind != RootKind::absence)) continue;
    if (culprit.call == nullptr) culprit = *participant;
    for (const Participants* others : {&root.callers, &root.bystanders})
      hung.waiting.insert(hung.waiting.end(), others->begin(), others->end());
  }
  hung.culprits.push_back(culprit);
  add_launching_rank(hung.finding, process, culprit.rank(), *process.oldest_unfinished_kernel);
}

// From those who wait, down to the kernel. The barrier check's own words follow.
std::vector<std::string> describe_chain(const HungKernel& hung) {
  const Finding& finding = hung.finding;
  const Participant& first = hung.culprits.front();
  const KernelLaunch& launch = *first.process->oldest_unfinished_kernel;
  std::vector<std::string> chain;
  const auto waiter = std::ranges::find_if(
      hung.waiting, [&](const Participant& participant) { return finding.waiting_ranks.contains(participant.rank()); });
  if (waiter != hung.waiting.end()) {
    const auto is_alike = [&](const Participant& participant) {
      return name_call_and_group(participant) == name_call_and_group(*waiter);
    };
    chain.push_back(fmt::format("{} {} for {} in {}{}", name_ranks(finding.waiting_ranks),
                                agree(finding.waiting_ranks, "waits", "wait"), name_ranks(finding.culprit_ranks),
                                name_call_and_group(*waiter),
                                std::ranges::all_of(hung.waiting, is_alike) ? "" : " and elsewhere"));
  }
  const std::string stream = launch.stream == 0
                                 ? "the default stream"
                                 : fmt::format("{} {:#x}", launch.is_sycl ? "queue" : "stream", launch.stream);
  chain.push_back(fmt::format("on {}, {}{} has stood for {:.0f} s in {}", name_ranks({first.rank()}),
                              first.call == nullptr ? "" : name_call(first) + " cannot start: ", stream,
                              launch.unfinished_seconds, describe_launch(launch)));
  return chain;
}

Finding tell_of_hang(HungKernel hung) {
  Finding& finding = hung.finding;
  const Process& process = *hung.culprits.front().process;
  const KernelLaunch& launch = *process.oldest_unfinished_kernel;
  for (const Participant& participant : hung.culprits) {
    if (participant.site() != nullptr || participant.call != nullptr)
      add_location(finding, Role::waiting, participant.site(), *participant.process, participant.rank(),
                   name_call(participant) + ", behind the kernel");
  }
  for (const Participant& participant : hung.waiting) add_waiting(finding, participant);

  std::vector<std::string> details = describe_chain(hung);
  details.push_back(std::move(finding.summary));
  details.insert(details.end(), finding.details.begin(), finding.details.end());
  finding.details = std::move(details);
  finding.summary = fmt::format("{} {} at a barrier in the kernel {}", name_ranks(finding.culprit_ranks),
                                agree(finding.culprit_ranks, "hangs", "hang"), name_kernel(launch));
  attach_launch(finding, launch);
  finding.severity = Severity::error;
  finding.verdict = Verdict::hang;
  finding.basis = proves_hang(*finding.witness, launch) ? Basis::recorded_fault : Basis::stall;
  if (process.life == Life::running) finding.age_seconds = launch.unfinished_seconds;
  return std::move(finding);
}

// What was said of a stall before its cause was known gives way. Other stalled devices keep their finding.
void withdraw_stalls(const Ranks& explained, const std::vector<Root>& roots, Seconds timeout, Findings& findings) {
  const auto is_explained = [&](GlobalRank rank) { return explained.contains(rank); };
  const std::size_t withdrawn = std::erase_if(findings, [&](const Finding& finding) {
    if (finding.code == Code::device_stall) return std::ranges::any_of(finding.culprit_ranks, is_explained);
    if (finding.basis != Basis::stall) return false;
    const bool took_it_to_wait_for_a_peer = finding.kernel && std::ranges::any_of(finding.waiting_ranks, is_explained);
    return took_it_to_wait_for_a_peer ||
           (!finding.culprit_ranks.empty() && std::ranges::all_of(finding.culprit_ranks, is_explained));
  });
  if (withdrawn == 0) return;
  for (Root root : roots) {
    const bool was_told = root.kind == RootKind::busy_device && has_stalled(root, timeout);
    const auto is_hung = [&](const Participant& participant) { return is_explained(participant.rank()); };
    if (was_told && std::erase_if(root.absent, is_hung) > 0 && !root.absent.empty())
      findings.push_back(std::get<Finding>(device_stall(root)));
  }
}

}  // namespace

void kernel_hang(const Job& job, const std::vector<Root>& roots, Seconds timeout, Diagnosis&, Findings& findings) {
  std::vector<HungKernel> all;
  for (const Process& process : job.processes) {
    const Finding* fault = find_hanging_fault(process, roots, timeout);
    if (fault == nullptr) continue;
    auto hung =
        std::ranges::find_if(all, [&](const HungKernel& known) { return is_same_kernel_fault(*fault, known.finding); });
    add_hung_process(process, roots, hung == all.end() ? all.emplace_back(HungKernel{*fault}) : *hung);
  }
  if (all.empty()) return;
  Ranks explained;
  Findings hangs;
  for (HungKernel& hung : all) {
    explained.insert(hung.finding.culprit_ranks.begin(), hung.finding.culprit_ranks.end());
    hangs.push_back(tell_of_hang(std::move(hung)));
  }
  withdraw_stalls(explained, roots, timeout, findings);
  findings.insert(findings.begin(), hangs.begin(), hangs.end());
}

}  // namespace whyhang
