#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "analyzer/rules/drafting.h"
#include "analyzer/rules/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {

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
      const std::string_view doubt = life == Life::running ? ", outside any recorded call: slow or stuck" : "";
      finding.details.push_back(fmt::format("{}{}", describe_life(ranks_of(parties), *parties.front().process), doubt));
    }
    const Process& process = *root.absent.front().process;
    finding.help =
        process.has_ended()
            ? fmt::format("read the output of {}", name_ranks(absent))
            : fmt::format("see what it is doing with `py-spy dump --pid {}` on {}; if it is only slow, raise --timeout",
                          process.pid, process.host);
  } else if (root.kind == RootKind::cycle) {
    finding.summary = waited + " for each other";
    finding.details.emplace_back(
        "that is a deadlock unless another thread, a timeout or work that is still queued ends it, which the traces "
        "cannot rule out");
    finding.help = "check that these ranks make their calls in the same order across groups";
  } else {
    finding.summary = fmt::format("{} in {}", waited, name_call(longest));
    finding.details.emplace_back("no rank that has a trace is known to be missing from it");
    finding.help = "check that every rank started and is recorded, and then the network between them";
  }
  return finding;
}

}  // namespace whyhang
