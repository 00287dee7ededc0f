#include "analyzer/match/group_conflicts.h"

#include <algorithm>
#include <set>

namespace whyhang {
namespace {

const ProcessGroup* named_like(const ProcessGroup& group, const Process& process) {
  const auto found = std::ranges::find_if(process.groups, [&](const ProcessGroup& other) {
    return other.name == group.name && other.generation == group.generation;
  });
  return found == process.groups.end() ? nullptr : &*found;
}

}  // namespace

std::vector<GroupDefinition> find_namesakes(const ProcessGroup& group, const Job& job) {
  std::vector<GroupDefinition> definitions;
  for (const Process& process : job.processes) {
    const ProcessGroup* own = named_like(group, process);
    if (own == nullptr) continue;
    const auto known = std::ranges::find_if(
        definitions, [&](const GroupDefinition& other) { return other.group->ranks == own->ranks; });
    (known != definitions.end() ? *known : definitions.emplace_back(GroupDefinition{own, {}})).by.push_back(&process);
  }
  return definitions;
}

const ProcessGroup& find_disputed_group(const Party& waiter, const Job& job) {
  const ProcessGroup& awaited = *waiter.wait->creation->group;
  for (const Process& process : job.processes) {
    if (process.groups.empty() || !awaited.holds(process.rank)) continue;
    const ProcessGroup& latest = process.groups.back();
    if (latest.ranks != awaited.ranks || latest.name == awaited.name || named_like(awaited, process) != nullptr)
      continue;
    // Only its members have a record of the group that was skipped, and the waiter need not be one.
    const auto knows_another = [&](const Process& peer) {
      const ProcessGroup* earlier = named_like(latest, peer);
      return earlier != nullptr && earlier->ranks != latest.ranks && named_like(awaited, peer) != nullptr;
    };
    if (latest.generation == awaited.generation && std::ranges::any_of(job.processes, knows_another)) return latest;
  }
  return awaited;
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
    const ProcessGroup& awaited = *waiter.wait->creation->group;
    if (awaited.is_default() || !examined.emplace(awaited.name, awaited.ranks).second) continue;
    const ProcessGroup& group = find_disputed_group(waiter, job);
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
