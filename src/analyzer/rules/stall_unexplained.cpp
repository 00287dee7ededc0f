#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "analyzer/match/transfers.h"
#include "analyzer/rules/cycles.h"
#include "analyzer/rules/drafting.h"
#include "analyzer/rules/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

bool is_in_a_call(const Party& party) {
  const Process& process = *party.process;
  return std::ranges::any_of(process.threads, [](const Thread& thread) { return thread.wait.has_value(); }) ||
         std::ranges::any_of(process.members, [](const Member& member) { return !member.head.calls.empty(); });
}

// An NCCL call only enqueues, so a rank can make it and exit with its part undone.
Ranks find_ranks_that_left_early(const Party& waiter) {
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

}  // namespace

std::optional<Finding> stall_unexplained(const Root& root) {
  const Party& longest = *std::ranges::max_element(root.callers, {}, &Party::waited);
  const Ranks callers = ranks_of(root.callers);
  const std::string waited = fmt::format("{} waited {:.0f} s", name_ranks(callers), longest.waited());
  Finding finding = draft_finding(Code::stall_unexplained, root, {.culprits = root.absent});

  if (root.kind == RootKind::absence) {
    const Ranks& absent = finding.culprit_ranks;
    finding.summary = fmt::format("{} for {} to join {}", waited, name_ranks(absent), name_call(longest));
    std::map<Life, Parties> by_life;
    for (const Party& party : root.absent) by_life[party.process->life].push_back(party);
    for (const auto& [life, parties] : by_life) {
      std::string_view doubt = ", outside any recorded call: slow or stuck";
      if (std::ranges::any_of(parties, is_in_a_call)) doubt = ", busy with other work: slow, or in a loop";
      if (life != Life::running) doubt = "";
      finding.details.push_back(fmt::format("{}{}", describe_life(ranks_of(parties), *parties.front().process), doubt));
    }
    if (longest.process->life != Life::running && !root.bystanders.empty()) {
      finding.details.push_back(fmt::format("{} waited behind them for {:.0f} s", name_ranks(ranks_of(root.bystanders)),
                                            std::ranges::max(root.bystanders, {}, &Party::waited).waited()));
    }
    const Process& process = *root.absent.front().process;
    finding.help =
        process.has_ended()
            ? fmt::format("read the output of {}", name_ranks(absent))
            : fmt::format("see what it is doing with `py-spy dump --pid {}` on {}; if it is only slow, raise --timeout",
                          process.pid, process.host);
  } else if (root.kind == RootKind::cycle) {
    finding.summary = waited + " for each other";
    finding.details = describe_cycle(root.callers);
    finding.details.emplace_back(
        "that is a deadlock unless another thread, a timeout or work that is still queued ends it, which the traces "
        "cannot rule out");
    finding.help = "check that these ranks make their calls in the same order across groups";
  } else if (const Ranks left = find_ranks_that_left_early(longest); !left.empty()) {
    finding.summary = fmt::format("{} in {}", waited, name_call(longest));
    finding.details.push_back(
        fmt::format("{} made that call, and exited before the GPU had finished it", name_ranks(left)));
    finding.help = "wait for the GPU before exiting: call torch.cuda.synchronize() and destroy_process_group()";
  } else {
    finding.summary = fmt::format("{} in {}", waited, name_call(longest));
    finding.details.emplace_back("no rank that has a trace is known to be missing from it");
    finding.help = "check that every rank started and is recorded, and then the network between them";
  }
  return finding;
}

}  // namespace whyhang
