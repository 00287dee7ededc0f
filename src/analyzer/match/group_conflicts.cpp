#include "analyzer/match/group_conflicts.h"

#include <algorithm>
#include <set>

namespace whyhang {

std::vector<GroupDefinition> find_namesakes(const ProcessGroup& group, const Job& job) {
  std::vector<GroupDefinition> definitions;
  for (const Process& process : job.processes) {
    const auto own = std::ranges::find_if(process.groups, [&](const ProcessGroup& other) {
      return other.name == group.name && other.generation == group.generation;
    });
    if (own == process.groups.end()) continue;
    const auto known = std::ranges::find_if(
        definitions, [&](const GroupDefinition& other) { return other.group->ranks == own->ranks; });
    (known != definitions.end() ? *known : definitions.emplace_back(GroupDefinition{&*own, {}})).by.push_back(&process);
  }
  return definitions;
}

std::optional<Root> find_group_conflict(const Job& job) {
  Parties waiters;
  for (const Process& process : job.processes) {
    for (const Thread& thread : process.threads) {
      if (thread.wait && thread.wait->creation != nullptr && thread.wait->creation->group != nullptr)
        waiters.push_back({&process, thread.wait->member, nullptr, &*thread.wait});
    }
  }
  std::set<std::pair<std::string_view, std::vector<GlobalRank>>> examined;
  for (Party& waiter : waiters) {
    const ProcessGroup& group = *waiter.wait->creation->group;
    if (group.is_default() || !examined.emplace(group.name, group.ranks).second) continue;
    const auto excludes_a_member = [&](const GroupDefinition& other) {
      return other.group->ranks != group.ranks &&
             std::ranges::any_of(other.by, [&](const Process* process) { return group.holds(process->rank); });
    };
    if (std::ranges::none_of(find_namesakes(group, job), excludes_a_member)) continue;
    std::swap(waiter, waiters.front());
    return Root{.kind = RootKind::group_conflict, .proven = true, .callers = waiters};
  }
  return std::nullopt;
}

}  // namespace whyhang
